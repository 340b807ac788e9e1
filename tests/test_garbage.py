import gc

import asrdata as ad
from tests.corpus import write_tarred


def test_a_worker_leaves_what_it_began_with_out_of_collections_and_the_trainer_does_not(tmp_path):
    early = []

    def is_searched(samples):
        return any(each is early[-1] for each in gc.get_objects())

    def start(worker):
        early.append([])

    corpus = write_tarred(tmp_path, [2])
    pipeline = ad.nemo_tarred(corpus.manifests, corpus.tars).then(ad.BatchBySize(2))
    assert list(ad.Loader(pipeline, 1, collate_fn=is_searched, worker_init_fn=start)) == [False]
    start(None)
    assert list(ad.Loader(pipeline, 0, collate_fn=is_searched)) == [True]
