"""The public estimators: their parameters, and which parts they assemble."""
