# halfhalt with a sample database and SSH host. docs/deployment.md has the steps.
name: halfhalt-sample
services:
  halfhalt:
    build: {context: .., dockerfile: docker/Dockerfile}
    # Plain HTTP is safe here because the port is published on loopback only.
    command: [serve, --http, "0.0.0.0:7878", --behind-proxy, --workspace, /workspace]
    environment: {HALFHALT_POLICY: /sample/policy.toml}
    ports: ["127.0.0.1:7878:7878"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    volumes: ["./sample:/sample:ro", "keys:/keys:ro", "state:/state", "workspace:/workspace"]
    depends_on: [shop, web]
  shop:
    image: postgres:17-alpine
    environment: {POSTGRES_DB: shop, POSTGRES_PASSWORD: sample-only-admin}
    volumes: ["./sample/shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro"]
  web:
    image: alpine:3.22
    command:
      - sh
      - -ec
      - |
        apk add --no-cache openssh procps
        id agent || { adduser -D agent; passwd -d agent; }
        ssh-keygen -A
        [ -f /keys/id ] || ssh-keygen -q -t ed25519 -N '' -f /keys/id
        chown 10001 /keys/id
        echo "web $$(cat /etc/ssh/ssh_host_ed25519_key.pub)" >/keys/known_hosts
        install -m 644 /keys/id.pub /etc/ssh/agent.pub
        exec /usr/sbin/sshd -De -o AuthorizedKeysFile=/etc/ssh/%u.pub -o PasswordAuthentication=no
    volumes: ["keys:/keys"]
volumes: {keys: {}, state: {}, workspace: {}}
