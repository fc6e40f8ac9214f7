{{- $name := printf "%s-fleet" (include "htl.name" .) }}
{{- $persistence := .Values.fleet.persistence }}
{{- $hasVolume := include "htl.hasVolume" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "htl.labels" . | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate} # a journal has one writer
  selector:
    matchLabels:
      {{- include "htl.selector" . | nindent 6 }}
      app.kubernetes.io/component: fleet
  template:
    metadata:
      labels:
        {{- include "htl.selector" . | nindent 8 }}
        app.kubernetes.io/component: fleet
      annotations:
        checksum/config: {{ include "htl.fleetConfig" . | sha256sum }}
        kubectl.kubernetes.io/default-container: agent
    spec:
      {{- include "htl.pod" (list . "fleet") | nindent 6 }}
      {{- if not $hasVolume }}
      {{- with and (not .Values.fleet.affinity) (include "htl.homeNode" .) }}
      affinity: # not required, since the fleet needs its agent most when a node has failed
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchFields: [{key: metadata.name, operator: In, values: [{{ quote . }}]}]
      {{- end }}
      initContainers:
        {{- include "htl.ownState" . | nindent 8 }}
      {{- end }}
      containers:
        - {{ include "htl.agent" . | indent 10 | trim }}
          args: [--config, /etc/htl-agent/agent.toml]
          env:
            {{- include "htl.stateVariable" . | nindent 12 }}
          resources: {{ toJson .Values.fleet.resources }}
          volumeMounts:
            {{- include "htl.agentMounts" . | nindent 12 }}
        {{- if .Values.watcher.enabled }}
        {{- $image := .Values.watcher.image }}
        - name: watcher
          image: "{{ $image.repository | default .Values.image.repository }}:{{ $image.tag | default (printf "%s-trainer" (include "htl.tag" .)) | toJson | trimAll "\"" }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [htl-trainer, watch, --config, /etc/htl-agent/agent.toml]
          env:
            {{- include "htl.stateVariable" . | nindent 12 }}
            - {name: HOME, value: /tmp} # Keras writes its settings there
          resources: {{ toJson .Values.watcher.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            {{- include "htl.confined" list | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/htl-agent, readOnly: true}
            - {name: state, mountPath: /var/lib/htl-agent}
            - {name: tmp, mountPath: /tmp}
        {{- end }}
      volumes:
        {{- include "htl.volumes" (list . "fleet" (list "web.yml" "tls.crt" "tls.key" "ca.crt" "password")) | nindent 8 }}
        - name: state
          {{- if $hasVolume }}
          persistentVolumeClaim: {claimName: {{ $name }}}
          {{- else }}
          {{- include "htl.stateOnNode" (list . "fleet") | nindent 10 }}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "htl.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "htl.selector" . | nindent 4 }}
    app.kubernetes.io/component: fleet
  ports:
    - {name: https, port: {{ .Values.port }}, targetPort: metrics}
{{- if $hasVolume }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "htl.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $persistence.storageClassName }}
  storageClassName: {{ . }}
  {{- end }}
  resources:
    requests: {storage: {{ $persistence.size }}}
{{- end }}
