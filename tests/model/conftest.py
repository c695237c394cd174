import pytest

from minitf_train.data.vocabulary import train_tokenizer

from toy import OPTIONS, tiny_model, toy_pairs


@pytest.fixture(params=["translator", "lm"])
def form(request):
    return request.param


@pytest.fixture(params=OPTIONS)
def model(request, form):
    return tiny_model(form, **OPTIONS[request.param])


@pytest.fixture(scope="session")
def tokenizer():
    """Shared, so tests must leave it as it is."""
    tokenizer = train_tokenizer(*zip(*toy_pairs(), strict=True), ("zh", "en"), (400, 400))
    tokenizer.model_max_length = 32
    return tokenizer
