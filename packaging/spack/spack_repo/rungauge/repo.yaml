repo:
  namespace: rungauge
  api: v2.0
