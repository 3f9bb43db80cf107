apiVersion: v2
name: castellan
description: A certificate authority for Istio and other SPIFFE workloads
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
