apiVersion: 1
providers:
  - name: npast
    folder: npast
    type: file
    options:
      path: /dashboards
