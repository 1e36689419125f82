"""The components that ``sipn.register`` adds to mmdet."""
