"""What makes two pipelines the same. There are three answers, which differ in what they may cost and must catch.

fingerprint  For a saved state. It reads no corpus, and lets the files move: their names and sizes, and the stages.
slots        For an index. It asks the files for their versions, and adds the user's code.
contents     For a cache, a pack or an export. It also passes over the metadata, so a match can be trusted.

All are built from a corpus's `components`, with `describe` for names and arguments and `code_hash` for user's code.
"""
