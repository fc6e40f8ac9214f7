"""The experiments of Arifuzzaman and Arslan, "Learning Transfers via Transfer Learning"."""
