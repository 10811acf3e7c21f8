{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "truestream.serviceAccountName" . }}
  labels:
    {{- include "truestream.labels" . | nindent 4 }}
  {{- include "truestream.given" (list .Values.serviceAccount "annotations") | indent 2 }}
automountServiceAccountToken: false
{{- end }}
