package peercmd

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/assay/assay/internal/cli/app"
	"github.com/assay/assay/internal/cli/machinecmd"
	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/ops/rundir"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// evidenceCommand returns the command assay evidence, with its subcommands.
func (a *commands) evidenceCommand() *cobra.Command {
	var out string
	run := func(ctx context.Context, cluster *client.Cluster, args []string) error {
		return a.exportEvidence(ctx, cluster, args[0], rundir.Dir(out))
	}
	export := a.ClientCommand("export ID", "Save all that it takes to check a peer's conviction", run)
	export.Flags().StringVar(&out, "out", "", "the `directory` to save into")
	return app.Group("evidence", "Check why a worker or verifier was convicted",
		a.WithAccount(app.Required(export, "out")),
		a.Command("check DIR", "Recompute its task offline, and exit 0 if the conviction is sound", a.checkExported))
}

// checkExported runs assay evidence check, on a directory that assay evidence export wrote.
func (a *commands) checkExported(_ context.Context, args []string) error {
	dir, evidence := rundir.Dir(args[0]), new(assayv1.Evidence)
	text, err := os.ReadFile(dir.Path(replay.EvidenceFile))
	if err != nil {
		return usererr.Errorf("%w; give a directory that assay evidence export wrote", err)
	}
	if err := protojson.Unmarshal(text, evidence); err != nil {
		return fmt.Errorf("%s: %w", dir.Path(replay.EvidenceFile), err)
	}
	return a.checkEvidence(evidence, replay.Blobs(dir.Path(replay.InputDir)))
}

// getEvidence asks the cluster for the evidence on which a peer was convicted.
func getEvidence(ctx context.Context, cluster *client.Cluster, id string) (*assayv1.Evidence, error) {
	reply, err := client.Call(ctx, cluster, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.GetEvidence,
		&assayv1.GetEvidenceRequest{PeerId: id})
	return reply.GetEvidence(), err
}

// exportEvidence saves the evidence against a peer into dir. It then checks the evidence, and saves every blob that the
// check reads, so that the check can be repeated offline.
func (a *commands) exportEvidence(ctx context.Context, cluster *client.Cluster, id string, dir rundir.Dir) error {
	p, _, err := findPeer(ctx, cluster, id)
	if err != nil {
		return err
	}
	evidence, err := getEvidence(ctx, cluster, p.GetId())
	if err != nil {
		return err
	}
	if err := os.MkdirAll(string(dir), 0o755); err != nil {
		return usererr.Errorf("--out: %w", err)
	}
	if text, err := os.ReadFile(dir.Path(replay.EvidenceFile)); err == nil {
		earlier := new(assayv1.Evidence)
		if protojson.Unmarshal(text, earlier) != nil || !proto.Equal(earlier, evidence) {
			return usererr.Errorf("%s holds other evidence; give another --out", dir)
		}
	}
	if err := dir.WriteMessage(replay.EvidenceFile, evidence); err != nil {
		return err
	}
	return a.checkEvidence(evidence, dir.Keeping(replay.InputDir, cluster.Fetch(ctx)))
}

// checkEvidence recomputes the task for which a peer was convicted, and prints the evidence if the conviction is sound.
func (a *commands) checkEvidence(evidence *assayv1.Evidence, fetch dataset.Fetch) error {
	machine, err := new(machinecmd.ComputeFlags).Open()
	if err != nil {
		return err
	}
	if err := replay.Evidence(evidence, machine, fetch); errors.Is(err, replay.ErrCorrected) {
		return fmt.Errorf("the evidence cannot be checked: %w", err)
	} else if err != nil {
		return fmt.Errorf("the evidence does not hold: %w", err)
	}
	e := newEvidenceJSON(evidence)
	return a.Report(e, func(t *app.Table) {
		t.Row("peer\t%s", e.Peer)
		e.describe(t)
		t.Row("verdict\tsound: the signature is the peer's, and this machine gets the true hash too")
	})
}

// evidenceJSON is the evidence for a conviction as --json prints it: the task, the hash that the peer signed, the true
// hash, and the peers that got the true hash.
type evidenceJSON struct {
	Peer       string   `json:"peer"`
	ClusterID  string   `json:"cluster_id"`
	Job        string   `json:"job"`
	Split      string   `json:"split"`
	Round      uint32   `json:"round"`
	Index      uint32   `json:"index"`
	SignedHash string   `json:"signed_hash"`
	TrueHash   string   `json:"true_hash"`
	Witnesses  []string `json:"witnesses"`
}

// newEvidenceJSON converts evidence from the API for printing. It returns nil if e is nil.
func newEvidenceJSON(e *assayv1.Evidence) *evidenceJSON {
	if e == nil {
		return nil
	}
	task, witnesses := e.GetTask(), []string{}
	for _, w := range e.GetWitnesses() {
		witnesses = append(witnesses, identity.PublicKey(w.GetPublicKey()).ID())
	}
	return &evidenceJSON{
		Peer:       identity.PublicKey(e.GetWrong().GetPublicKey()).ID(),
		ClusterID:  e.GetJob().GetClusterId(),
		Job:        task.GetJobId(),
		Split:      strings.ToLower(strings.TrimPrefix(task.GetSplit().String(), "SPLIT_")),
		Round:      task.GetRound(),
		Index:      task.GetIndex(),
		SignedHash: hex.EncodeToString(e.GetWrong().GetUpdateHash()),
		TrueHash:   hex.EncodeToString(e.GetTrueHash()),
		Witnesses:  witnesses,
	}
}

// describe writes the task for which a peer was convicted, the signed and the true hash, and who agreed on the true
// hash.
func (e *evidenceJSON) describe(t *app.Table) {
	if e.Split == "train" {
		t.Row("convicted for\tslot %d in round %d of job %s", e.Index, e.Round, e.Job)
	} else {
		t.Row("convicted for\tpiece %d of the %s rows of job %s", e.Index, e.Split, e.Job)
	}
	t.Row("it signed\t%s", e.SignedHash)
	t.Row("true hash\t%s", e.TrueHash)
	if e.SignedHash == e.TrueHash {
		t.Row("but\tit signed a wrong tag for that update, which could have passed a relay's wrong sum")
	}
	if len(e.Witnesses) == 0 {
		t.Row("agreed by\tthe leader, on two sets of kernels")
	} else {
		t.Row("agreed by\tthe leader and %s", strings.Join(e.Witnesses, ", "))
	}
}
