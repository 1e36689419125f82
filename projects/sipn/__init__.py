"""Person search with SIPN. Import ``sipn.register`` to add its parts to mmdet."""
