# One agent on each node. Its port is on the node's network, so pods wait for the Secret
# htl-agent-web, which holds a certificate and a password: see docs/install.md.
apiVersion: v1
kind: Namespace
metadata:
  name: htl-agent
  labels:
    # Only this level admits hostNetwork. The pod asks for nothing else.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: htl-agent
  namespace: htl-agent
data:
  agent.toml: |
    listen = ":19847"
    web_config_file = "/etc/htl-agent-web/web.yml"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: htl-agent
  namespace: htl-agent
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: htl-agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: htl-agent}
    spec:
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      securityContext:
        runAsNonRoot: true
        runAsUser: 19847
        runAsGroup: 19847
        fsGroup: 19847
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: registry.example.org/htl-agent:latest # build and push your own
          # The volume itself is open to all; the agent makes a private folder in it.
          args: [--config, /etc/htl-agent/agent.toml, --state-dir, /var/lib/htl-agent/state]
          ports:
            - {name: metrics, containerPort: 19847}
          readinessProbe:
            tcpSocket: {port: metrics}
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/htl-agent, readOnly: true}
            - {name: web, mountPath: /etc/htl-agent-web, readOnly: true}
            - {name: state, mountPath: /var/lib/htl-agent}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: htl-agent}
        - name: web
          secret: {secretName: htl-agent-web, defaultMode: 288} # 0440
        - name: state
          emptyDir: {sizeLimit: 2Gi}
        - name: tmp
          emptyDir: {}
