import torch
from torch.testing import assert_close

from minitf_train.speedups.composed_embeddings import ComposedEmbeddings, spelling_parts

PARTS = [[{"a": 1.0, "b": 0.5}, {"a": 0.7}, {"alone": 1.0}], [{"b": 0.3}, {}]]
SHARING = torch.tensor([[1, 0.5], [0.7, 0], [0, 0], [0, 0.3], [0, 0]])


def test_the_tables_move_as_sums_of_trained_parts_would():
    torch.manual_seed(0)
    start, wanted = torch.randn(2, 5, 8)
    tables = [each.clone().requires_grad_() for each in start.split([3, 2])]
    own, parts = start.clone().requires_grad_(), torch.zeros(2, 8, requires_grad=True)
    ours, plain = (torch.optim.AdamW(weights, lr=0.1, weight_decay=0) for weights in (tables, [own, parts]))
    ComposedEmbeddings(tables, PARTS, ours)
    for _ in range(5):
        for optimizer, vectors in ((ours, torch.cat(tables)), (plain, own + SHARING @ parts)):
            (vectors - wanted).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    assert_close(torch.cat(tables), own + SHARING @ parts)


def test_tokens_share_parts_by_their_spelling_in_any_script():
    def shared(first, second):
        return spelling_parts(first).keys() & spelling_parts(second).keys()

    assert shared("图书馆", "书店") == {"character 书"}
    assert "stem walk" in shared(" walked", "Walking")
    assert "stem книг" in shared(" книга", " книгу")
    assert not shared("图书馆", " library")
