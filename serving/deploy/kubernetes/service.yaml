# Headless: its name resolves to every ready pod, and clients balance each call.
# A cluster IP would pin a client's one connection to one pod.
apiVersion: v1
kind: Service
metadata:
  name: tabcap
spec:
  clusterIP: None
  selector: {app: tabcap}
  ports:
    - {name: grpc, port: 8001, targetPort: grpc}
    - {name: metrics, port: 8002, targetPort: metrics}
