"""Secure aggregation and differential privacy.

A mask in this package is one of secure aggregation: random integers that hide a station's answer, and cancel in the
cohort's sum. It has nothing to do with the masks that label pixels, or with the patches that MAE leaves out.
"""
