{{- $volume := .Values.model.volume }}
{{- if and .Values.model.name $volume.persistent (not $volume.existingClaim) }}
{{- /* A release that goes over to a claim for each pod keeps its shared one, which may hold the user's own files. */}}
{{- if or (not (include "truestream.hasVolumeEach" .)) (lookup "v1" "PersistentVolumeClaim" .Release.Namespace (include "truestream.fullname" .)) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "truestream.metadata" (list . dict) | nindent 2 }}
spec:
  {{- include "truestream.claimSpec" $volume | nindent 2 }}
{{- end }}
{{- end }}
