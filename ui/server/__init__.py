"""The HTTP server around Streamlit: authentication, cookies, routes and sessions."""
