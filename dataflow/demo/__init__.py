"""A small trained model and its held-out images, written by `examples/train_digits.py`.

The images are from Optical Recognition of Handwritten Digits (E. Alpaydin and C. Kaynak, UCI
Machine Learning Repository, CC BY 4.0), as scikit-learn ships them.
"""
