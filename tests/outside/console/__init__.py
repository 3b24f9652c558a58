"""The console in Chromium. Its tests are a package, so that they share one mesh and one browser."""
