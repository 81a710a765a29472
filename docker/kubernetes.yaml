# halfhalt beside an agent. Only halfhalt's container has credentials, and the agent reaches it on loopback.
# Replace the two images, and see docs/deployment.md.
apiVersion: v1
kind: Namespace
metadata:
  name: agents
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: halfhalt
  namespace: agents
automountServiceAccountToken: false
---
# No Secrets, no exec, and no change to a pod's template: each would lead to the credentials.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: halfhalt
  namespace: agents
rules:
  - {apiGroups: [""], resources: [pods, pods/log, services, events], verbs: [get, list]}
  - {apiGroups: [apps], resources: [deployments, replicasets], verbs: [get, list]}
  - {apiGroups: [apps], resources: [deployments/scale], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: halfhalt
  namespace: agents
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: halfhalt}
subjects:
  - kind: ServiceAccount
    name: halfhalt
    namespace: agents
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: compute
  namespace: agents
spec:
  hard: {pods: "4", limits.cpu: "8", limits.memory: 8Gi, requests.storage: 20Gi}
---
# Containers in a pod share its network, so this binds the agent too. Narrow it to your API server and model.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: outbound-only
  namespace: agents
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}]
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to: [{ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}}]
      ports: [{port: 443}, {port: 6443}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: halfhalt-policy
  namespace: agents
data:
  policy.toml: |
    extends = "default"

    [kubernetes.here]
    in_cluster = true
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: halfhalt-state
  namespace: agents
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 10Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent
  namespace: agents
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      serviceAccountName: halfhalt
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        - name: token
          image: halfhalt:0.2.0
          command: [sh, -c, "halfhalt token revoke agent; halfhalt token create agent >/token/token"]
          securityContext: {runAsUser: 10001, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: {limits: {cpu: 500m, memory: 64Mi}}
          volumeMounts: [{name: state, mountPath: /state}, {name: token, mountPath: /token}]
        - name: halfhalt
          image: halfhalt:0.2.0
          restartPolicy: Always
          args: [serve, --http, "127.0.0.1:7878", --workspace, /workspace, --policy, /policy/policy.toml]
          startupProbe: {exec: {command: [wget, -qO-, "http://127.0.0.1:7878/healthz"]}, periodSeconds: 1, failureThreshold: 30}
          securityContext: {runAsUser: 10001, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: {limits: {cpu: 500m, memory: 256Mi}}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: workspace, mountPath: /workspace}
            - {name: policy, mountPath: /policy, readOnly: true}
            - {name: credentials, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      containers:
        - name: agent
          image: your-agent:1
          env:
            - {name: MCP_URL, value: "http://127.0.0.1:7878/mcp"}
            - {name: MCP_TOKEN_FILE, value: /token/token}
          securityContext: {runAsUser: 10002, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          resources: {limits: {cpu: "1", memory: 1Gi}}
          volumeMounts: [{name: token, mountPath: /token, readOnly: true}]
      volumes:
        - {name: state, persistentVolumeClaim: {claimName: halfhalt-state}}
        - {name: workspace, emptyDir: {sizeLimit: 1Gi}}
        - {name: token, emptyDir: {medium: Memory}}
        - {name: policy, configMap: {name: halfhalt-policy}}
        - name: credentials
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 3600}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
