# For: assay init --hosts a.example.org,b.example.org,c.example.org
#      assay deploy --inventory inventory.yaml --payout ADDRESS
# docs/deploy.md has every key. Paths on this machine are relative to this file.
cluster: cluster

defaults:
  user: assay
  key_file: ~/.ssh/id_ed25519       # without it, the keys in ssh-agent
  worker: {cache: 20000}            # any flag of assay worker

hosts:
  - {host: a.example.org, roles: [coordinator]}
  - {host: b.example.org, roles: [coordinator]}
  - host: c.example.org
    roles: [coordinator, verifier]
    verifier: {threads: 2}
  - w1.example.org                  # a worker, with the defaults
  - host: w2.example.org
    port: 2222
    dir: /srv/assay
    worker: {name: big, cuda: true, cuda.max_temp: 80}
