//go:build unix

package integration

import (
	"archive/zip"
	"bytes"
	"fmt"
	"image"
	"image/png"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/assay/assay/internal/data/readoption"
	"github.com/assay/assay/internal/testkit/jobtest"
	"github.com/assay/assay/internal/testkit/modeltest"
)

// A listedJob is a job as the JSON API gives it to the page.
type listedJob struct {
	ID, Budget string
	Rounds     int
	ModelHash  string `json:"model_hash"`
	CancelTime string `json:"cancel_time"`
	Spec       struct{ Budget string }
}

// jobs returns the visitor's jobs, the newest first.
func (b *browser) jobs() []listedJob {
	b.t.Helper()
	return evaluate[[]listedJob](b,
		`fetch("/api/assay.v1.JobService/ListJobs", {method: "POST"}).then(r => r.json()).then(r => r.jobs)`)
}

// offered waits for the button that spends to name a sum, and returns its words.
func (b *browser) offered() string {
	b.t.Helper()
	b.until(`document.querySelector(".spend")?.ariaDisabled === "false"`)
	return evaluate[string](b, `document.querySelector(".spend").innerText`)
}

// launch presses Launch, and returns the job once it has succeeded.
func (b *browser) launch() listedJob {
	b.t.Helper()
	b.press("Launch for")
	b.until(`document.querySelector("h1 + .badge")?.innerText === "succeeded"`)
	return b.jobs()[0]
}

// hasValue waits until the field with this name holds a value.
func (b *browser) hasValue(name, value string) {
	b.t.Helper()
	b.until(`document.getElementById(%q)?.value === %q`, name, value)
}

// hold keeps each call whose URL has this text from being sent, until release is called.
func (b *browser) hold(text string) (release func()) {
	b.until(`(real => window.fetch = async (url, init) => {
		if (String(url).includes(%q)) await window.held.promise;
		return real(url, init);
	})(window.fetch.bind(window)), window.held = Promise.withResolvers()`, text)
	return func() { b.until("!held.resolve()") }
}

// plants returns a table of 200 plants, in which the length decides between two classes.
func plants(classes ...string) string {
	table := "length,colour,class\n"
	for i := range 200 {
		table += fmt.Sprintf("%d,%s,%s\n", i%20, []string{"red", "blue", "<b>green"}[i%3], classes[i%20/10])
	}
	return table
}

// imageArchive returns a zip file of small images, in folders named train and val.
func imageArchive(t *testing.T) string {
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	for i := range 48 {
		picture := image.NewGray(image.Rect(0, 0, 12, 12))
		picture.Pix[i] = 255
		split, class := []string{"train", "val"}[i/40], []string{"a", "b"}[i%2]
		w, err := archive.Create(fmt.Sprintf("%s/%s/%d.png", split, class, i))
		jobtest.Check(t, err)
		jobtest.Check(t, png.Encode(w, picture))
	}
	jobtest.Check(t, archive.Close())
	return file.String()
}

func TestTheFormSpendsOnlyTheSumThatItShows(t *testing.T) {
	v := newVisitor(t)
	v.refusalsExpected.Store(true)
	v.open("new")
	first := v.offered()
	v.until(`document.getElementById("rounds").placeholder === "300"`) // The default comes from the cluster.

	release := v.hold("QuoteJob")
	v.fill("rounds", "3000\r\r")
	v.until(`document.activeElement.matches(".spend[aria-disabled=true]")`)
	release()
	if longer := v.offered(); longer == first || len(v.jobs()) > 0 {
		t.Fatalf("after Enter, the offer %q has become %q, and the jobs are %v", first, longer, v.jobs())
	}

	v.choose("optimizer", "sgd")
	v.fill("optimizer.sgd.momentum", "much")
	v.sees("It must be a number")
	v.choose("optimizer", "adam")
	v.fill("rounds", "4")
	v.fill("name", markup)
	v.press("Budget, audits")
	v.fill("budget", "0.5")
	v.sees("Launch for at most 0.5 play XMR")
	v.open("jobs")
	v.open("new")
	v.do(chromedp.Reload())
	v.hasValue("name", markup)
	v.hasValue("rounds", "4")
	v.sees("Launch for at most 0.5 play XMR")

	// Only a submission checks that the budget covers a round. Its refusal must be in view, and must stay.
	v.fill("budget", "0.000000000001")
	v.sees("it will pause early")
	release = v.hold("SubmitJob")
	v.press("Launch for")
	v.until(`document.querySelector(".spend").ariaBusy`)
	release()
	v.until(`(r => r && r.top >= 0 && r.bottom <= innerHeight)(
		document.querySelector("[role=status] .notice.bad")?.getBoundingClientRect())`)
	v.sees("the first round alone may cost")
	v.look("new-refused")
	release = v.hold("SubmitJob")
	v.press("Launch for")
	v.open("data") // A refusal follows a visitor who has left the form.
	release()
	v.until(`document.getElementById("failure").innerText.includes("the first round alone may cost")`)
	v.open("new")

	v.fill("budget", "0.5")
	v.offered()
	v.loseReply("SubmitJob")
	v.press("Launch for")
	v.sees("this may have gone through")
	v.do(chromedp.Reload())
	v.pressTwice("Launch for")
	v.sees("succeeded")
	if jobs := v.jobs(); len(jobs) != 1 || jobs[0].Spec.Budget != "0.5" || jobs[0].Rounds != 4 {
		t.Errorf("the jobs are %+v, want one of 4 rounds with a budget of 0.5", jobs)
	}

	// An outage's messages go when it ends.
	v.open("new")
	v.hasValue("name", "")
	v.offered()
	v.until(`window.online = fetch, window.fetch = () => Promise.reject(new TypeError("offline"))`)
	v.fill("rounds", "5")
	v.sees("There is no answer")
	v.sees("coordinator does not answer")
	v.until(`window.fetch = online`)
	v.offered()
	v.until(`!/no answer|not answer/.test(document.body.innerText)`)

	// A change of price after a lost reply must not make a second job.
	v.loseReply("SubmitJob")
	v.press("Launch for")
	v.sees("this may have gone through")
	v.amend("QuoteJob", `r.total = "700000000000"`)
	v.fill("rounds", "5")
	v.press("Launch for at most 0.7")
	v.sees("did go through")
	if jobs := v.jobs(); len(jobs) != 2 {
		t.Errorf("the jobs are %+v, want two", jobs)
	}
}

func TestUploadsFromTheForm(t *testing.T) {
	v, dir := newVisitor(t), t.TempDir()
	v.refusalsExpected.Store(true)
	upload := func(name, content string) { v.upload("dataset-file", modeltest.Write(t, dir, name, content)) }
	v.open("new")
	v.offered()
	v.press("Upload a dataset")
	for _, option := range readoption.Fields() {
		v.until(`document.getElementById("option-%s-hint").textContent`, option.Name())
	}

	release := v.hold("datasets/")
	upload("sales.2024.csv", plants("short", "long")+"3,,short\n,red,short\n")
	v.fill("option-label", "class\r")
	v.sees("Uploading and reading")
	v.sees("Choose or upload a dataset to get a quote")
	v.until(`!document.querySelector(".spend").click()`)
	release()
	v.until(`document.getElementById("option-missing").checkVisibility()`) // The refusal asks for it.
	v.look("new-upload-refused")
	v.choose("option-missing", "drop")
	v.press("Upload the dataset")
	v.sees("Added as sales.2024.")
	v.sees("<b>green")
	if jobs := v.jobs(); len(jobs) > 0 {
		t.Fatalf("an upload has started %v", jobs)
	}

	upload("sales.2025.csv", plants("wrong", "long"))
	v.press("Upload the dataset")
	v.sees("Added as sales.2025.")
	upload("images.zip", imageArchive(t))
	v.hasValue("option-missing", "")
	v.fill("option-resize", "8, 8\r")
	v.sees("8 validation")
	v.sees("1 × 8 × 8")

	const long = "a-class-whose-name-goes-on-and-on-" + markup + "-and-on-without-any-space-in-it"
	upload("sales.2025.csv", plants("short", long))
	v.press("Upload the dataset")
	v.sees("Added as sales.2025.")
	v.until(`asked.length === 1 && asked[0].startsWith("Replace the dataset sales.2025")`)
	v.until(`!document.body.innerText.includes("wrong")`)
	v.fill("rounds", "60")
	v.fill("optimizer.adam.lr", "0.02")
	v.sees("lr: 0.02")
	v.offered()
	v.look("new-table")
	want := train(t, modeltest.Write(t, dir, "job.yaml", v.jobFile())).ModelHash
	if got := v.launch(); got.ModelHash != want {
		t.Errorf("the job gives %s, and its file gives %s", got.ModelHash, want)
	}
	v.look("job-table")
	v.press("model.onnx")
	onnx := modeltest.Write(t, dir, "plants.onnx", string(v.downloaded("model.onnx")))

	v.press("Test the model")
	v.fill("column-0", "1,8\r")
	v.sees("It must be a number")
	v.fill("column-0", "\b\r")
	v.until(`document.querySelector("[aria-live] .notice.bad")?.innerText.includes("length")`)
	v.until(`!/row\.(csv|json)/i.test(document.body.innerText)`)
	v.choose("column-1", "<b>green")
	v.fill("column-0", "18\r")
	v.until(`document.getElementById("answer")?.innerText === %q`, long)
	v.press("Run the test set")
	v.sees("Model of round\n60")
	v.look("test-table")

	v.press("Data")
	v.sees("sales.2024")
	v.look("data")
	v.press("sales.2025")
	v.sees(long)
	v.look("dataset")
	v.press("Remove sales.2025")
	v.press("Remove images")
	v.until(`(text => text.includes("sales.2024") && !/sales.2025|images/.test(text))(document.body.innerText)`)

	// The job keeps its data, so it can still be run again.
	v.open("new?from=" + v.jobs()[0].ID)
	v.sees("the very same job")
	v.press("Upload an ONNX model")
	v.upload("model-file", onnx)
	v.sees("Choose or upload a model to get a quote")
	v.press("Upload the model")
	v.sees("model: {onnx: {hash: ")
	v.offered()
}

// jobFile returns the job file that the form shows.
func (b *browser) jobFile() string {
	b.t.Helper()
	return evaluate[string](b, `document.querySelector(".copy pre").innerText`)
}

// A model that was trained with decimal commas must not take the form's 1.234 for 1,234.
func TestATypedRowDoesNotDependOnHowTheTableWasSpelled(t *testing.T) {
	v, table := newVisitor(t), strings.Builder{}
	table.WriteString("x,y\n")
	for i := range 100 {
		fmt.Fprintf(&table, "\"%d,5\",%d500000000000\n", i, i)
	}
	const settings = "model: {linear: {}}\nslots: 1\nrounds: 60\noptimizer: {sgd: {lr: 0.2}}\n"
	data := fmt.Sprintf("dataset: {source: %q, label: y, decimal: comma, label_kind: real}\n",
		modeltest.Write(t, t.TempDir(), "line.csv", table.String()))
	id := v.job("submit", jobtest.File(t, data+settings), "--wait").ID
	v.open("jobs/" + id + "/test")
	v.fill("column-0", "1.234\r")
	v.until(`document.getElementById("answer")?.innerText === "1.234e+12"`)
	v.open("jobs/" + id)
	v.sees("Test loss")
	v.look("job-large-numbers")
}
