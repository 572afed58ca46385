"""The mean field of a model: equations that come from averaging its rule over its neighbours."""
