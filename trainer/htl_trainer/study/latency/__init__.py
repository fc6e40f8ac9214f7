"""The experiments of García Sanz, Ebrahimi and Johnsson on heterogeneous transfer learning."""
