apiVersion: v2
name: rankband
description: Rankband's routers, coordinators and nodes. PostgreSQL and ZooKeeper are your own.
type: application
version: 0.5.0
appVersion: 0.5.0
kubeVersion: ">=1.27.0-0"
