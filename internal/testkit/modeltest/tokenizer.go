package modeltest

// vocabulary is the vocab_size of the tiny models. As in many real models, the last few ids have no token.
const vocabulary = 272

// Template is the chat template of the tiny decoders. It starts with a BOS, and ends each turn with a token that is not
// the tokenizer's EOS.
const Template = `{{ bos_token }}{% for message in messages %}` +
	`{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}{% endfor %}` +
	`{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}`

// These are the ids of the special tokens of the tiny models. An encoder has BOS as its [CLS], and EOS as its [SEP].
const (
	EOS int32 = iota
	BOS
	TurnStart
	TurnEnd
)

type object = map[string]any

// tokenizerFiles returns the contents of tokenizer.json and tokenizer_config.json. The tokenizer has a token for each
// byte and few merges, and puts a BOS before a text.
func tokenizerFiles(isEncoder bool) (tokenizer, settings object) {
	tokens, added := map[string]int{}, []object{}
	for id, token := range []string{"</s>", "<s>", "<|im_start|>", "<|im_end|>"} {
		tokens[token] = id
		added = append(added, object{
			"id": id, "content": token, "special": true,
			"normalized": false, "single_word": false, "lstrip": false, "rstrip": false,
		})
	}
	for symbol := rune('!'); symbol < 324; symbol++ { // These are the 256 characters of GPT-2's alphabet of bytes.
		if symbol <= '~' || symbol >= '¡' && symbol != 0xAD {
			tokens[string(symbol)] = len(tokens)
		}
	}
	merges := [][]string{{"e", "r"}, {"u", "s"}, {"us", "er"}, {"s", "s"}, {"s", "t"}, {"a", "n"}, {"o", "o"}}
	for _, pair := range merges {
		tokens[pair[0]+pair[1]] = len(tokens)
	}
	byteLevel := object{"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true}
	single := []object{
		{"SpecialToken": object{"id": "<s>", "type_id": 0}}, {"Sequence": object{"id": "A", "type_id": 0}},
	}
	tokenizer = object{
		"version": "1.0", "added_tokens": added, "pre_tokenizer": byteLevel, "decoder": byteLevel,
		"model": object{"type": "BPE", "vocab": tokens, "merges": merges},
		"post_processor": object{
			"type": "TemplateProcessing", "single": single,
			"pair":           append(single, object{"Sequence": object{"id": "B", "type_id": 0}}),
			"special_tokens": object{"<s>": object{"id": "<s>", "ids": []int32{BOS}, "tokens": []string{"<s>"}}},
		},
	}
	settings = object{
		"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": []string{"input_ids", "attention_mask"},
	}
	if isEncoder {
		tokenizer["post_processor"] = object{
			"type": "BertProcessing", "cls": []any{"<s>", BOS}, "sep": []any{"</s>", EOS},
		}
		settings["cls_token"], settings["sep_token"] = "<s>", "</s>"
	} else {
		settings["bos_token"], settings["eos_token"], settings["chat_template"] = "<s>", "</s>", Template
	}
	return tokenizer, settings
}
