# Mounts each GPU node's /srv/data at /mnt/gdsfs/data, and shows a pod that reads from it.
# docs/deployment.md explains each part. This file has not been run on a cluster.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gdsfs
spec:
  selector:
    matchLabels: {app: gdsfs}
  # A replaced pod takes its daemon with it, so replace it on a drained node.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {app: gdsfs}
    spec:
      # The daemon must see its callers' processes, to learn their groups and take their memfds.
      hostPID: true
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: gdsfs
          image: gdsfs:1.0.0
          command:
            - sh
            - -c
            - |
              gdsfs umount /mnt/gdsfs/data 2>/dev/null  # left by a daemon that was killed
              mkdir -p /mnt/gdsfs/data
              exec gdsfs mount /srv/data /mnt/gdsfs/data --foreground -o allow_other
          env:
            # The driver and every GPU, without taking one from the scheduler.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
          securityContext:
            privileged: true
          readinessProbe:
            exec:
              command: [cat, /mnt/gdsfs/data/.gdsfs/stats]
          volumeMounts:
            - {name: backing, mountPath: /srv/data, mountPropagation: HostToContainer}
            - {name: mounts, mountPath: /mnt/gdsfs, mountPropagation: Bidirectional}
      volumes:
        - name: backing
          hostPath: {path: /srv/data, type: Directory}
        - name: mounts
          hostPath: {path: /mnt/gdsfs, type: DirectoryOrCreate}
---
apiVersion: v1
kind: Pod
metadata:
  name: gdsfs-reader
spec:
  restartPolicy: OnFailure
  containers:
    - name: reader
      image: gdsfs:1.0.0
      command: [gdsfs, read, /mnt/gdsfs/data/model.safetensors, --buffer, gpu]
      resources:
        limits: {nvidia.com/gpu: 1}
      securityContext:
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        # The folder above the mount, so that a new mount shows up in a running pod.
        - {name: mounts, mountPath: /mnt/gdsfs, mountPropagation: HostToContainer}
  volumes:
    - name: mounts
      hostPath: {path: /mnt/gdsfs, type: Directory}
