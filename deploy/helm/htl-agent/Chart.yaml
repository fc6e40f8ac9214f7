apiVersion: v2
name: htl-agent
description: Says why pods' connections are slow or stuck, and where the fault lies
version: 0.3.0
appVersion: 0.3.0
