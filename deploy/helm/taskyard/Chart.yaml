apiVersion: v2
name: taskyard
description: A secure Taskyard mesh, with its own NATS or an existing one
type: application
version: 0.1.0
appVersion: "0.1.0"
