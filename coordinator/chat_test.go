package coordinator

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/assay/assay/internal/data/hub"
	"github.com/assay/assay/internal/data/modelfolder"
	"github.com/assay/assay/internal/engine/predict"
	"github.com/assay/assay/internal/job/textmodel"
	"github.com/assay/assay/internal/node/peer"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

// chat sends a chat's request, checks that the streamed pieces make up the whole answer, and returns that answer.
func (v visitor) chat(job, request string) (answer textmodel.Generation) {
	v.t.Helper()
	_, text := v.ask("POST /api/jobs/"+job+"/chat", request, http.StatusOK, "finish_reason")
	lines, streamed := strings.Split(strings.TrimSpace(text), "\n"), ""
	for _, line := range lines[:len(lines)-1] {
		var part struct{ Piece string }
		jobtest.Check(v.t, json.Unmarshal([]byte(line), &part))
		streamed += part.Piece
	}
	jobtest.Check(v.t, json.Unmarshal([]byte(lines[len(lines)-1]), &answer))
	if streamed != answer.Text || len(lines) < 3 {
		v.t.Errorf("%d lines streamed %q of the answer %q", len(lines), streamed, answer.Text)
	}
	return answer
}

func TestAChatStreamsWhatTheResultAndItsBaseSayOnThisMachine(t *testing.T) {
	v, page := withPage(t)
	c := newCluster(t, 1, page)
	c.worker(peer.Honest)
	rows, err := os.ReadFile(modeltest.Chats(t, 20))
	jobtest.Check(t, err)
	data, folder := t.TempDir(), modeltest.Folder(t, "llama")
	modeltest.Write(t, data, "train.jsonl", string(rows))
	modeltest.Write(t, data, "test.jsonl", string(rows))
	const settings = "rounds: 6\nslots: 1\nbatch_size: 1\noptimizer: {adam: {lr: 0.05}}"
	s := c.submit(modeltest.Load(t, modeltest.Job(folder, ", "+lora, data, "")+settings))
	done := s.succeed()
	untuned, base, err := modelfolder.Load(t.Context(), folder, "", hub.Config{Offline: true})
	jobtest.Check(t, err)
	defer base.Close()
	tuned := &modelfolder.Tuned{Model: s.Model.Pretrained, Weights: s.Train(t).Weights, Files: untuned.Files}

	const messages = `[{"role": "user", "content": "cat 1?"}, {"role": "assistant", "content": "meow"},
		{"role": "user", "content": "dog 2?"}]`
	var turns []textmodel.Message
	jobtest.Check(t, json.Unmarshal([]byte(messages), &turns))
	said := map[bool][]int32{}
	for isBase, model := range map[bool]*modelfolder.Tuned{false: tuned, true: untuned} {
		local, err := textmodel.New("the model", model, base.Base(), jobtest.CPU(t))
		jobtest.Check(t, err)
		prompt, err := local.Prompt(turns, false)
		jobtest.Check(t, err)
		draws := predict.Sampling{Temperature: 0.5, Seed: 7}
		want, err := local.Generate(prompt, 12, draws, func(string) bool { return true })
		jobtest.Check(t, err)
		got := v.chat(s.id,
			fmt.Sprintf(`{"messages": %s, "base": %t, "length": 12, "temperature": 0.5, "seed": 7}`, messages, isBase))
		if said[isBase] = got.OutputIDs; !slices.Equal(got.OutputIDs, want.OutputIDs) {
			t.Errorf("with base %t the answer is %v, and here it is %v", isBase, got.OutputIDs, want.OutputIDs)
		}
	}
	if slices.Equal(said[false], said[true]) {
		t.Error("the result answers as its base does")
	}

	job := "POST /api/jobs/" + s.id
	for says, request := range map[string]string{
		"messages: must end": `{"messages": []}`,
		"messages: number 1": `{"messages": [{"role": "tool", "content": "a"}]}`,
		"continue 1 to 127":  `{"messages": [{"role": "user", "content": "` + strings.Repeat("x", 200) + `"}]}`,
		"length: ":           `{"messages": ` + messages + `, "length": 1025}`,
		"words":              `{"words": 1}`,
	} {
		v.ask(job+"/chat", request, http.StatusBadRequest, says)
	}
	v.ask(job+"/predict?length=2&temperature=.5", "cat 1?", http.StatusOK, `"finish_reason":"length"`)
	v.ask(job+"/predict?seed=-1", "cat 1?", http.StatusBadRequest, "seed: ")
	v.ask("GET /api/jobs/"+s.id+"/files/model.onnx", "", http.StatusBadRequest, "assay job download")
	v.ask("GET /api/jobs/"+s.id+"/files/model.safetensors", "", http.StatusOK, "lora_A")

	loss := func(route, body string) float64 {
		var scores struct{ Loss float64 }
		_, text := v.ask(job+route, body, http.StatusOK, "perplexity")
		jobtest.Check(t, json.Unmarshal([]byte(text), &scores))
		return scores.Loss
	}
	if got := loss("/test", ""); got != done.GetTestLoss() {
		t.Errorf("the test rows have the loss %v, and the job measured %v", got, done.GetTestLoss())
	}
	const eval = "/eval?filename=chats.jsonl"
	if after, before := loss(eval, string(rows)), loss(eval+"&base=true", string(rows)); after >= before {
		t.Errorf("the result has the loss %v, and its base has %v", after, before)
	}
	v.ask(job+eval, "{nonsense", http.StatusBadRequest, `"file: chats.jsonl`)
}

func TestATunedClassifierIsOnlyItsOwnersToRun(t *testing.T) {
	notShort(t)
	v, page := withPage(t)
	c := newSecuredCluster(t, 1, page)
	c.invitedWorker()
	alice, bob, rows := c.account("alice"), c.account("bob"), modeltest.Labelled(t, 40)
	s, err := c.submitBy(alice.Cluster,
		modeltest.Load(t, modeltest.Job(modeltest.Folder(t, "bert"), ", "+lora, rows, "")+"rounds: 2\nslots: 1"))
	jobtest.Check(t, err)
	s.succeed()
	file, err := os.ReadFile(rows)
	jobtest.Check(t, err)
	as := func(o owner) visitor { return v.with("Authorization", "Bearer "+o.credentials.Token.Reveal()) }
	const question = `{"base": true, "messages": [{"role": "user", "content": "moo"}]}`
	for _, each := range []struct {
		route, body string
		status      int
		says        string
	}{
		{"/predict", "moo 3", http.StatusOK, `"chances":[{"class":"`},
		{"/predict?filename=a.jsonl", string(file), http.StatusOK, `"input":"row 40"`},
		{"/predict?filename=a.jsonl&text=words", string(file), http.StatusBadRequest, "words"},
		{"/eval?filename=a.jsonl", string(file), http.StatusOK, `"support":{"cat":10,`},
		{"/predict?base=true", "moo 3", http.StatusBadRequest, "base: "},
		{"/chat", question, http.StatusBadRequest, "base: "},
		{"/chat", strings.Replace(question, "true", "false", 1), http.StatusBadRequest, "use the route predict"},
	} {
		route := "POST /api/jobs/" + s.id + each.route
		as(alice).ask(route, each.body, each.status, each.says) // which also leaves the model loaded
		as(bob).ask(route, each.body, http.StatusNotFound, "not_found")
		v.ask(route, each.body, http.StatusUnauthorized, "token")
	}
}
