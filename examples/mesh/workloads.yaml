# The shop and its partner have sidecars. The nightly report has none.
apiVersion: v1
kind: Namespace
metadata: { name: shop, labels: { istio-injection: enabled } }
---
apiVersion: v1
kind: Namespace
metadata: { name: partner, labels: { istio-injection: enabled } }
---
apiVersion: v1
kind: Namespace
metadata: { name: reports }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: web, namespace: shop }
spec:
  selector: { matchLabels: { app: web } }
  template:
    metadata: { labels: { app: web } }
    spec:
      serviceAccountName: web
      containers: [{ name: web, image: example.com/web }]
---
apiVersion: v1
kind: Service
metadata: { name: web, namespace: shop }
spec:
  selector: { app: web }
  ports: [{ name: http, port: 80, targetPort: 8080 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: catalog, namespace: shop }
spec:
  selector: { matchLabels: { app: catalog } }
  template:
    metadata: { labels: { app: catalog } }
    spec:
      serviceAccountName: catalog
      containers: [{ name: catalog, image: example.com/catalog }]
---
apiVersion: v1
kind: Service
metadata: { name: catalog, namespace: shop }
spec:
  selector: { app: catalog }
  ports: [{ name: http, port: 80, targetPort: 8080 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: orders, namespace: shop }
spec:
  selector: { matchLabels: { app: orders } }
  template:
    metadata: { labels: { app: orders } }
    spec:
      serviceAccountName: orders
      containers: [{ name: orders, image: example.com/orders }]
---
apiVersion: v1
kind: Service
metadata: { name: orders, namespace: shop }
spec:
  selector: { app: orders }
  ports: [{ name: http, port: 80, targetPort: 8080 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: database, namespace: shop }
spec:
  selector: { matchLabels: { app: database } }
  template:
    metadata: { labels: { app: database } }
    spec:
      serviceAccountName: database
      containers: [{ name: database, image: example.com/database }]
---
apiVersion: v1
kind: Service
metadata: { name: database, namespace: shop }
spec:
  selector: { app: database }
  ports: [{ name: tcp-postgres, port: 5432 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: feed, namespace: partner }
spec:
  selector: { matchLabels: { app: feed } }
  template:
    metadata: { labels: { app: feed } }
    spec:
      serviceAccountName: feed
      containers: [{ name: feed, image: example.com/feed }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: nightly, namespace: reports }
spec:
  selector: { matchLabels: { app: nightly } }
  template:
    metadata: { labels: { app: nightly } }
    spec:
      serviceAccountName: nightly
      containers: [{ name: nightly, image: example.com/nightly }]
