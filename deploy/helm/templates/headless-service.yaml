{{- if include "truestream.hasVolumeEach" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "truestream.fullname" . }}-pods
  labels:
    {{- /* Under another name, or the ServiceMonitor would scrape each pod twice. */}}
    {{- include "truestream.labels" . | fromYaml | merge (dict "app.kubernetes.io/name" "truestream-pods") | toYaml | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "truestream.selector" . | nindent 4 }}
  ports:
    - name: http
      port: 8000
{{- end }}
