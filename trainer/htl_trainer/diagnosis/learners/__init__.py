"""The five learners of Arifuzzaman and Arslan, and their way to choose features and settings."""
