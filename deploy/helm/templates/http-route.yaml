{{- if (.Values.httpRoute).enabled }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "truestream.metadata" (list . dict) | nindent 2 }}
  {{- include "truestream.given" (list .Values.httpRoute "annotations") | indent 2 }}
spec:
  {{- if not .Values.httpRoute.parentRefs }}
  {{- fail "set httpRoute.parentRefs" }}
  {{- end }}
  {{- include "truestream.given" (list .Values.httpRoute "parentRefs" "hostnames") | indent 2 }}
  rules:
    - backendRefs:
        - name: {{ include "truestream.fullname" . }}
          port: {{ .Values.service.port | int }}
      # Some controllers would otherwise cut a stream off after 15 seconds.
      timeouts:
        request: "0s"
{{- end }}
