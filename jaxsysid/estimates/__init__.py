"""What a fit returns, for each family of models."""
