package cli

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

	"github.com/assay/assay/internal/engine/dataset"
	"github.com/assay/assay/internal/job/replay"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/identity"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func (a *app) evidenceCommand() *cobra.Command {
	var out string
	export := a.clientCommand("export ID", "Save all that it takes to check a peer's conviction", func(ctx context.Context, cluster *client.Cluster, args []string) error {
		return a.exportEvidence(ctx, cluster, args[0], outDir(out))
	})
	export.Flags().StringVar(&out, "out", "", "the `directory` to save into")
	check := a.command("check DIR", "Recompute its task offline, and exit 0 if the conviction is sound", func(_ context.Context, args []string) error {
		dir, evidence := outDir(args[0]), new(assayv1.Evidence)
		text, err := os.ReadFile(dir.path(replay.EvidenceFile))
		if err != nil {
			return usererr.Errorf("%w; give a directory that assay evidence export wrote", err)
		}
		if err := protojson.Unmarshal(text, evidence); err != nil {
			return fmt.Errorf("%s: %w", dir.path(replay.EvidenceFile), err)
		}
		return a.checkEvidence(evidence, replay.Blobs(dir.path(replay.InputDir)))
	})
	return group("evidence", "Check why a worker or verifier was convicted", a.withAccount(required(export, "out")), check)
}

func getEvidence(ctx context.Context, cluster *client.Cluster, id string) (*assayv1.Evidence, error) {
	reply, err := client.Call(ctx, cluster, assayv1.NewClusterServiceClient, assayv1.ClusterServiceClient.GetEvidence, &assayv1.GetEvidenceRequest{PeerId: id})
	return reply.GetEvidence(), err
}

// exportEvidence checks the evidence, and keeps every blob that the check reads.
func (a *app) exportEvidence(ctx context.Context, cluster *client.Cluster, id string, dir outDir) error {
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
	if text, err := os.ReadFile(dir.path(replay.EvidenceFile)); err == nil {
		earlier := new(assayv1.Evidence)
		if protojson.Unmarshal(text, earlier) != nil || !proto.Equal(earlier, evidence) {
			return usererr.Errorf("%s holds other evidence; give another --out", dir)
		}
	}
	if err := dir.writeMessage(replay.EvidenceFile, evidence); err != nil {
		return err
	}
	return a.checkEvidence(evidence, dir.keeping(replay.InputDir, cluster.Fetch(ctx)))
}

func (a *app) checkEvidence(evidence *assayv1.Evidence, fetch dataset.Fetch) error {
	machine, err := new(computeFlags).open()
	if err != nil {
		return err
	}
	if err := replay.Evidence(evidence, machine, fetch); errors.Is(err, replay.ErrCorrected) {
		return fmt.Errorf("the evidence cannot be checked: %w", err)
	} else if err != nil {
		return fmt.Errorf("the evidence does not hold: %w", err)
	}
	e := newEvidenceJSON(evidence)
	return a.report(e, func(t *table) {
		t.row("peer\t%s", e.Peer)
		e.describe(t)
		t.row("verdict\tsound: the signature is the peer's, and this machine gets the true hash too")
	})
}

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

// newEvidenceJSON returns nil for no evidence.
func newEvidenceJSON(e *assayv1.Evidence) *evidenceJSON {
	if e == nil {
		return nil
	}
	task, witnesses := e.GetTask(), []string{}
	for _, w := range e.GetWitnesses() {
		witnesses = append(witnesses, identity.PublicKey(w.GetPublicKey()).ID())
	}
	return &evidenceJSON{
		identity.PublicKey(e.GetWrong().GetPublicKey()).ID(), e.GetJob().GetClusterId(), task.GetJobId(),
		strings.ToLower(strings.TrimPrefix(task.GetSplit().String(), "SPLIT_")), task.GetRound(), task.GetIndex(),
		hex.EncodeToString(e.GetWrong().GetUpdateHash()), hex.EncodeToString(e.GetTrueHash()), witnesses,
	}
}

func (e *evidenceJSON) describe(t *table) {
	if e.Split == "train" {
		t.row("convicted for\tslot %d in round %d of job %s", e.Index, e.Round, e.Job)
	} else {
		t.row("convicted for\tpiece %d of the %s rows of job %s", e.Index, e.Split, e.Job)
	}
	t.row("it signed\t%s", e.SignedHash)
	t.row("true hash\t%s", e.TrueHash)
	if e.SignedHash == e.TrueHash {
		t.row("but\tit signed a wrong tag for that update, which could have passed a relay's wrong sum")
	}
	if len(e.Witnesses) == 0 {
		t.row("agreed by\tthe leader, on two sets of kernels")
	} else {
		t.row("agreed by\tthe leader and %s", strings.Join(e.Witnesses, ", "))
	}
}
