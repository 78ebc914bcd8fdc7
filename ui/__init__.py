"""The Streamlit app: server, background jobs, session state, components and views."""
