"""A saved folder, in a process that has torch and transformers but not our package."""

import json

from transformers import PreTrainedTokenizerFast

from modeling_minitf.text_decoding import generate_with
from modeling_minitf.text_translation import translate

from running import ROOT, without_our_package
from toy import tiny_model

TRANSLATOR = """
import json, os
from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

found = []
def use(path):
    tokenizer = AutoTokenizer.from_pretrained(path, trust_remote_code=True)
    for auto in (AutoModel, AutoModelForSeq2SeqLM):
        model = auto.from_pretrained(path, trust_remote_code=True)
        assert type(model).__module__.startswith("transformers_modules")
        ids = model.generate(**tokenizer("我們買書。", return_tensors="pt"))
        found.append(tokenizer.decode(ids[0], skip_special_tokens=True))
    translator = pipeline("translation", model=path, trust_remote_code=True)
    found.append(translator("我们买书。")[0]["translation_text"])
    assert translator(["", "我们买书。"], batch_size=2) == [{"translation_text": ""}, {"translation_text": found[-1]}]
    assert len(translator("我们买书。", max_length=3)[0]["translation_text"]) < len(found[-1])
    return model, tokenizer

for part in use("model"):
    part.save_pretrained("my model.v2")
use("my model.v2")
os.chdir("my model.v2")
use(".")
print(json.dumps(found))
"""

LANGUAGE_MODEL = """
from transformers import AutoModel, AutoModelForCausalLM, pipeline

AutoModel.from_pretrained("model", trust_remote_code=True).save_pretrained("model-2")
assert AutoModelForCausalLM.from_pretrained("model-2", trust_remote_code=True).can_generate()
writer = pipeline("text-generation", model="model", trust_remote_code=True)
print(writer("I buy", max_new_tokens=5, do_sample=False)[0]["generated_text"], end="")
"""


def test_the_translator_loads_generates_pipes_and_saves_again(tokenizer, tmp_path):
    sizes = {"vocab_size": len(tokenizer), "source_vocab_size": len(tokenizer.source)}
    model = tiny_model("translator", tie_word_embeddings=False, **sizes)
    model.generation_config.update(max_length=8, num_beams=2, suppress_tokens=list(range(259)))
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")
    [expected] = translate(["我们买书。"], tokenizer, generate_with(model, tokenizer), None)

    found = json.loads(without_our_package(TRANSLATOR, hide=("accelerate", "peft")).out)
    assert [text.strip() for text in found] == [expected.text] * 9
    code = {path.name for path in (ROOT / "modeling_minitf").glob("[!_]*.py")}
    assert {path.name for path in (tmp_path / "my model.v2").glob("*.py")} == code


def test_the_language_model_loads_and_serves_the_text_generation_pipeline(tokenizer):
    plain = PreTrainedTokenizerFast(tokenizer_object=tokenizer.backend_tokenizer, eos_token="<eos>", pad_token="<pad>")
    plain.backend_tokenizer.post_processor = None
    model = tiny_model("lm", vocab_size=len(plain), tie_word_embeddings=False)
    model.generation_config.suppress_tokens = list(range(259))
    model.save_pretrained("model")
    plain.save_pretrained("model")
    expected = plain.decode(model.generate(**plain("I buy", return_tensors="pt"), max_new_tokens=5)[0])
    assert without_our_package(LANGUAGE_MODEL, hide=("accelerate", "peft")).out == expected
