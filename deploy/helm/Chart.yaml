apiVersion: v2
name: truestream
description: A gateway for models that you run yourself. What the model wrote is what the client gets.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
