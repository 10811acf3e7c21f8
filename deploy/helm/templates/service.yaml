apiVersion: v1
kind: Service
metadata:
  {{- include "truestream.metadata" (list . dict) | nindent 2 }}
  {{- include "truestream.given" (list .Values.service "annotations") | indent 2 }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "truestream.selector" . | nindent 4 }}
  ports:
    - name: http
      port: {{ .Values.service.port | int }}
      targetPort: http
