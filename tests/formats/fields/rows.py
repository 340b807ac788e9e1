import asrdata as ad


def rows(names="abc", **more):
    return ad.Pipeline([ad.Sample(name, f"text of {name}", duration=1.0, **more) for name in names])


def attached(path, names="abc", **arguments):
    return {sample.id: sample.fields for sample in rows(names).then(ad.AttachFields(path, **arguments))}


def file(folder, name, content):
    (path := folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def notes(pipeline):
    list(pipeline)
    return dict(pipeline.report().notes)
