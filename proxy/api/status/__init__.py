"""The status page. `page/` has its files, which are served as they are, and `routes.py` its data."""

from proxy.api.status.routes import PAGE_FILES, StatusRoutes, page_file, to_page

__all__ = ["PAGE_FILES", "StatusRoutes", "page_file", "to_page"]
