# A client of the operator's sample resource, as an end-to-end test would deploy beside it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: storefront
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: storefront-settings
data:
  CACHE_PORT: "11211"
---
apiVersion: v1
kind: Secret
metadata:
  name: storefront-certificate
stringData:
  note: a stand-in for a certificate
---
apiVersion: v1
kind: Service
metadata:
  name: storefront-web
spec:
  selector: {app: storefront}
  ports:
    - {port: 80, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: storefront-app
spec:
  # A container that exits at once is ready for a moment.
  minReadySeconds: 3
  selector:
    matchLabels: {app: storefront}
  template:
    metadata:
      labels: {app: storefront}
    spec:
      serviceAccountName: storefront
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: registry.test/cache:dev
          command: [/bin/sleep]
          args: ["2147483647"]
          ports:
            - {name: http, containerPort: 8080}
          envFrom:
            - configMapRef: {name: storefront-settings}
          volumeMounts:
            - {name: certificate, mountPath: /etc/certificate}
      volumes:
        - name: certificate
          secret: {secretName: storefront-certificate}
