//go:build unix

package integration

import (
	"cmp"
	"image"
	"image/draw"
	"image/png"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/assay/assay/internal/testkit/hubtest"
	"github.com/assay/assay/internal/testkit/jobtest"
)

// readmeCode returns the code in one language that the README shows under a heading, with continued lines joined.
func readmeCode(t *testing.T, heading, language string) (code string) {
	page, err := os.ReadFile("../README.md")
	jobtest.Check(t, err)
	_, section, _ := strings.Cut(string(page), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range codeBlock.FindAllStringSubmatch(section, -1) {
		if block[2] == language {
			code += strings.ReplaceAll(block[3], "\\\n", "")
		}
	}
	if code == "" {
		t.Fatalf("the README has no %s under the heading %q", language, heading)
	}
	return code
}

// followREADME types the commands that the README shows under a heading, and returns what they printed. The key of an
// output is the start of its command, such as "assay job submit".
func (n *network) followREADME(heading string) map[string]string {
	outputs := map[string]string{}
	for line := range strings.Lines(readmeCode(n.t, heading, "sh")) {
		words := strings.Fields(line)
		switch {
		case len(words) == 0:
		case words[1] == "dev":
			n.t.Setenv("ASSAY_COORDINATOR", startDev(n.t, n.t.TempDir()).on()[1])
		case strings.HasPrefix(line, coordinatorLine(0)): // The README says to run this on each host.
			n.startAndAwait("leader elected", coordinatorLine(0), coordinatorLine(1), coordinatorLine(2))
		case words[1] == "coordinator":
			n.start("reader", line)
		case words[1] == "worker" || words[1] == "verifier":
			n.startAndAwait("idle until a job is submitted", line)
		default:
			out := n.run("reader", line)
			outputs[commandName.FindString(line)] += out
			if strings.Contains(strings.ToLower(line), "submit") {
				n.fill["ID"] = jobID.FindString(out)
			}
		}
	}
	return outputs
}

// startAndAwait starts commands in the background, and waits until the processes' log has a message once more.
func (n *network) startAndAwait(message string, lines ...string) {
	count := func() int { return strings.Count(n.read("errors.log"), message) }
	before := count()
	for _, line := range lines {
		n.start("reader", line)
	}
	jobtest.Eventually(n.t, message, func() bool { return count() > before })
}

var (
	commandName = regexp.MustCompile(`^(assay (job |model )?)?\w+`)
	hashText    = regexp.MustCompile(`\b[0-9a-f]{64}\b`)
)

// wantSaid fails the test unless the output of each command matches its regular expression.
func wantSaid(t *testing.T, outputs, patterns map[string]string) {
	t.Helper()
	for command, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(outputs[command]) {
			t.Errorf("%s does not say %s:\n%s", command, pattern, outputs[command])
		}
	}
}

func TestTheREADMEsJobsAreInTheExamples(t *testing.T) {
	for heading, file := range map[string]string{
		"Assay": "../examples/fine-tune.yaml", "Train a model from scratch": digitsFile,
	} {
		example, err := os.ReadFile(file)
		jobtest.Check(t, err)
		for line := range strings.Lines(readmeCode(t, heading, "yaml")) {
			setting, _, _ := strings.Cut(line, "#")
			if !strings.Contains(string(example), "\n"+strings.TrimSpace(setting)+"\n") {
				t.Errorf("%s lacks %s", file, setting)
			}
		}
	}
}

func TestTheREADMETrainsFromScratch(t *testing.T) {
	n := newNetwork(t)
	one := image.NewGray(image.Rect(0, 0, 28, 28))
	draw.Draw(one, image.Rect(13, 4, 16, 24), image.White, image.Point{}, draw.Src)
	file, err := os.Create(filepath.Join(n.dir, "digit.png"))
	jobtest.Check(t, err)
	jobtest.Check(t, cmp.Or(png.Encode(file, one), file.Close()))

	wantSaid(t, n.followREADME("Train a model from scratch"), map[string]string{
		"assay train": digitsHash, "assay job submit": digitsHash, "assay replay": digitsHash,
		"assay predict": `digit.png\s+1\s`,
	})
}

func TestTheREADMEStartsClustersAndLendsThemAMachine(t *testing.T) {
	need(t, "grpcurl")
	n := newNetwork(t)
	n.fill["127.0.0.1:7400"], n.fill["127.0.0.1:7401"], n.fill["127.0.0.1:7402"] = n.addrs[3], n.addrs[4], n.addrs[5]
	wantSaid(t, n.followREADME("Start a cluster by hand"), map[string]string{
		"grpcurl": train(t, jobtest.File(t, leastSpec)).ModelHash,
	})
	n.fill["JOIN"] = strings.TrimSpace(n.read("cluster", "join.txt"))
	wantSaid(t, n.followREADME("Lend a machine or a GPU"), map[string]string{
		"assay market": "XMR", "assay earnings": "probation",
	})
}

func TestTheREADMETunesALanguageModel(t *testing.T) {
	jobtest.OnlyLong(t)
	hubtest.NeedCheckpoint(t, "HuggingFaceTB/SmolLM2-135M-Instruct")
	home, err := os.UserHomeDir()
	jobtest.Check(t, err)
	// The reader has a new home folder, and shares the Hub's cache of this one.
	t.Setenv("HF_HOME", cmp.Or(os.Getenv("HF_HOME"), filepath.Join(home, ".cache", "huggingface")))
	n := newNetwork(t)
	outputs := n.followREADME("Fine-tune a language model")
	t.Log(outputs)
	hash := hashText.FindString(outputs["assay train"])
	if hash == "" {
		t.Fatal("assay train printed no hash")
	}
	wantSaid(t, outputs, map[string]string{"assay job submit": hash, "assay predict": "elect a new leader"})

	// The README's merge is rounded to the base's 16 bits, so only a merge in float32 can have the adapter's logits.
	n.run("reader", "assay model merge runs/fine-tune --out unrounded --dtype float32")
	const load = `import peft, torch, transformers
merged = transformers.AutoModelForCausalLM.from_pretrained("merged", dtype=torch.float32)
unrounded = transformers.AutoModelForCausalLM.from_pretrained("unrounded", dtype=torch.float32)
tuned = peft.AutoPeftModelForCausalLM.from_pretrained("runs/fine-tune", dtype=torch.float32)
tokenizer = transformers.AutoTokenizer.from_pretrained("merged")
tokens = tokenizer("A worker computes", return_tensors="pt")
torch.testing.assert_close(unrounded(**tokens).logits, tuned(**tokens).logits, atol=1e-3, rtol=0)
rounded = {name: weights.bfloat16().float() for name, weights in unrounded.state_dict().items()}
torch.testing.assert_close(merged.state_dict(), rounded, atol=0, rtol=0)

chat = [{"role": "user", "content": "What happens if the leader fails?"}]
prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=True)
answer = tokenizer.decode(merged.generate(**prompt, do_sample=False, max_new_tokens=40)[0])
assert "elect a new leader" in answer, answer`
	n.runPython(jobtest.Python(t, "peft", "transformers"), load)
}

func TestTheREADMEsPythonRuns(t *testing.T) {
	jobtest.OnlyLong(t)
	python, n := packagePython(t), newNetwork(t)
	source, err := filepath.Abs("../python")
	jobtest.Check(t, err)
	t.Setenv("PYTHONPATH", source)
	t.Setenv("ASSAY_PROGRAM", program)
	t.Setenv("ASSAY_COORDINATOR", startDev(t, t.TempDir()).on()[1])
	// The README leaves the module, the data and the loss to its reader.
	const before = `import torch
torch.manual_seed(1)
module, inputs = torch.nn.Linear(4, 2), torch.randn(2000, 4)
labels = (inputs[:, 0] > 0).long()
dataset, loss = torch.utils.data.TensorDataset(inputs, labels), torch.nn.functional.cross_entropy
untrained = loss(module(inputs), labels)
`
	const after = "assert loss(module(inputs), labels) < 0.9 * untrained, (loss(module(inputs), labels), untrained)\n"
	code := strings.ReplaceAll(readmeCode(t, "From Python", "python"), "examples/", n.fill["examples/"])
	n.runPython(python, before+code+after)
	if out := n.run("reader", "assay replay trained"); !strings.Contains(out, digitsHash) {
		t.Errorf("the downloaded job replays as %s", out)
	}
}

func (n *network) runPython(python, script string) {
	jobtest.Check(n.t, os.WriteFile(filepath.Join(n.dir, "script.py"), []byte(script), 0o600))
	n.t.Log(n.run("reader", "'"+python+"' -B script.py"))
}
