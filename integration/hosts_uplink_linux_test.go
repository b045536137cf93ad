package integration

import (
	"testing"

	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
	"github.com/assay/assay/internal/testkit/netns"
)

// The model's embedding is one blob of 800 kB. It takes 45 seconds to send, and a ping has to wait behind it.
func TestALargeUploadCrossesAThinLinkAcrossHosts(t *testing.T) {
	jobtest.OnlyLong(t)
	w := newWorld(t)
	server := w.addServer("a")
	server.entry = "roles: [coordinator]"
	assay[struct{}](t, "init", "--dir", w.path("cluster"), "--hosts", server.publicIP)
	w.installProgram(server)
	w.rollOut()
	w.logIn()
	server.link.Set(netns.Shape{Delay: serverLink.Delay, BitsPerSecond: 150e3})

	folder := modeltest.FolderOf(t, `{"model_type": "llama", "vocab_size": 6400, "max_position_embeddings": 128,
"num_hidden_layers": 1, "hidden_size": 32, "intermediate_size": 40, "num_attention_heads": 4,
"tie_word_embeddings": true, "bos_token_id": 0, "eos_token_id": 0, "torch_dtype": "float32"}`)
	if model := assay[storedModel](t, "model", "add", folder); model.BaseBytes < 800e3 {
		t.Errorf("the cluster has stored %+v", model)
	}
}
