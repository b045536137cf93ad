package jobfile

import "google.golang.org/protobuf/reflect/protoreflect"

const (
	rateAdvice    = "write the rate as in optimizer: {adam: {lr: 0.0002}}"
	contextAdvice = "write the most tokens in a row as in dataset: {context: 1024}"
	modelAdvice   = "write the model as in model: {pretrained: {source: NAME}}"
)

// foreignKeys holds advice on the keys that other trainers use, by the path at which people write them. The nearest
// spelling would mislead for most of them: that of learning_rate is audit_rate.
var foreignKeys = map[string]string{
	"learning_rate": rateAdvice, "lr": rateAdvice, "optimizer.lr": rateAdvice, "optimizer.learning_rate": rateAdvice,
	"max_length": contextAdvice, "max_seq_length": contextAdvice, "sequence_len": contextAdvice,
	"base_model": modelAdvice, "model_name_or_path": modelAdvice,
	"max_steps":                   "write the number of steps as rounds",
	"max_grad_norm":               "write the norm as clip_norm",
	"gradient_accumulation_steps": "a step reads batch_size rows in each of the slots, so raise one of those two",
	"model.lora.r":                "write it as rank",
	"model.pretrained.revision":   "end the source in @REVISION",
}

// adviceOn returns advice on a key that a message with these fields does not have, or "" if there is none. path is the
// key's whole path.
func adviceOn(key, path string, fields protoreflect.FieldDescriptors) string {
	if advice, isForeign := foreignKeys[path]; isForeign {
		return advice
	} else if parent := parentOf(key, fields); parent != "" {
		return "it belongs under " + parent
	}
	return ""
}

// parentOf returns the name of the field whose message has a key, such as model for lora. It returns "" if the key or
// its plural is among the fields themselves, or if none or several of them have it.
func parentOf(key string, fields protoreflect.FieldDescriptors) string {
	var parents []string
	for i := range fields.Len() {
		if inner := fields.Get(i).Message(); inner != nil && inner.Fields().ByName(protoreflect.Name(key)) != nil {
			parents = append(parents, string(fields.Get(i).Name()))
		}
	}
	isField := func(name string) bool { return fields.ByName(protoreflect.Name(name)) != nil }
	if len(parents) != 1 || isField(key) || isField(key+"s") {
		return ""
	}
	return parents[0]
}
