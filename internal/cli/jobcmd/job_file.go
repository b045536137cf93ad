package jobcmd

import (
	"context"
	"slices"

	"google.golang.org/grpc"

	"github.com/spf13/cobra"

	"github.com/assay/assay/internal/cli/datacmd"
	"github.com/assay/assay/internal/data/ingest"
	"github.com/assay/assay/internal/engine/blob"
	"github.com/assay/assay/internal/job/jobfile"
	"github.com/assay/assay/internal/job/jobinput"
	"github.com/assay/assay/internal/job/jobspec"
	"github.com/assay/assay/internal/sys/usererr"
	"github.com/assay/assay/internal/wire/badfield"
	"github.com/assay/assay/internal/wire/client"
	"github.com/assay/assay/internal/wire/jobinfo"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// standardInput is the name of a job file that stands for standard input.
const standardInput = "-"

// withOverrides gives a command that reads a job file the flag --set.
func (a *commands) withOverrides(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringArrayVar(&a.overrides, "set", nil,
		"override a field of the job file with `KEY=VALUE`, as in optimizer.adam.lr=0.01; may be repeated")
	return cmd
}

// readJobFile reads the job file at path, or on standard input.
func (a *commands) readJobFile(ctx context.Context, path string) (*jobfile.File, error) {
	if path != standardInput {
		return jobfile.Read(path, a.overrides...)
	}
	text, err := a.ReadInput(ctx)
	if err != nil {
		return nil, err
	}
	return jobfile.Parse(text, a.overrides...)
}

// readJob reads a job file, and the model files and the dataset that it names. The model is read first, since a bad
// model is found more quickly than bad data. The caller must remove the returned files.
func (a *commands) readJob(ctx context.Context, path string, access jobinput.Access,
) (*jobfile.File, *jobinput.Files, error) {
	file, err := a.readJobFile(ctx, path)
	if err != nil {
		return nil, nil, usererr.Wrap(err)
	}
	f := &jobinput.Files{
		Model: map[blob.Hash][]byte{},
		Paths: append(file.ModelPaths(), file.Spec.GetDataset().GetSource()),
	}
	if err := file.PutModel(func(data []byte) (blob.Hash, error) {
		hash := blob.Sum(data)
		f.Model[hash] = data
		return hash, nil
	}); err != nil {
		return nil, nil, usererr.Wrap(err)
	}
	if err := f.ReadBase(ctx, file, a.Progress.ShowCount); err != nil {
		return nil, nil, datacmd.BlameInput(ctx, file.Locate(err))
	}
	if file.Spec.GetModel().GetPretrained() != nil {
		if err := a.readTuning(ctx, file, f, access); err != nil {
			f.Remove()
			return nil, nil, err
		}
	} else if spec := file.Spec; spec.GetDataset().GetSource() != "" {
		source := ingest.ForJob(spec)
		f.Data, err = datacmd.ReadData(ctx, a.App, source)
		source.RecordReading()
	}
	return file, f, err
}

// readTuning opens a job's pretrained model, and reads the job's data with that model's tokenizer, into f.
func (a *commands) readTuning(ctx context.Context, file *jobfile.File, f *jobinput.Files, access jobinput.Access,
) error {
	access.Hub = datacmd.HubConfig(a.App)
	model, err := f.ReadPretrained(ctx, file, access)
	if err != nil {
		return datacmd.BlameInput(ctx, file.Locate(err))
	}
	if file.Spec.GetDataset().GetSource() != "" {
		f.Data, err = datacmd.ReadTokens(ctx, a.App, ingest.Config{Spec: file.Spec.GetDataset()}, model)
	}
	if err != nil {
		return err
	}
	return usererr.Wrap(file.Locate(f.CheckClasses()))
}

// A sendFunc sends a job, and those of its files that are needed, over a connection to a coordinator. It may be called
// again after a failover.
type sendFunc func(conn grpc.ClientConnInterface, spec *assayv1.JobSpec, files *jobinput.Files) error

// withJob reads the job file at path and the files that it names, and calls send to take them to the cluster. If the
// job is refused, the error names the line of the job file that is at fault. If forQuote is set, the weights of a
// pretrained model are neither downloaded nor read.
func (a *commands) withJob(ctx context.Context, cluster *client.Cluster, path string, forQuote bool, send sendFunc,
) error {
	file, files, err := a.readJob(ctx, path, jobinput.Access{Cluster: cluster.Fetch(ctx), Outline: forQuote})
	if err != nil {
		return err
	}
	defer files.Remove()
	spec := file.Spec
	spec.Tags = append(spec.Tags, a.addedTags...)
	if init := spec.GetModel().GetInit(); init.GetJob() != "" && init.Hash == nil {
		id, err := findJob(ctx, cluster, init.GetJob())
		if usererr.Is(err) {
			return usererr.Wrap(file.Locate(&jobspec.Error{Field: "model.init.job", Problem: err.Error()}))
		} else if err != nil {
			return err
		}
		init.Origin = &assayv1.ModelSpec_Init_Job{Job: id}
	}
	if files.Data != nil {
		spec, err = jobspec.Pin(file.Spec, files.Data.Manifest)
		if err != nil {
			return usererr.Wrap(file.Locate(err))
		}
		// A job whose files are all on this machine is checked here, so that a bad job costs no upload.
		if hasWholeModel(files, file.Spec) {
			if _, _, err := jobspec.Resolve(file.Spec, files.Data.Manifest, files.Fetch); err != nil {
				return usererr.Wrap(file.Locate(err))
			}
		}
	}
	err = cluster.Do(ctx, func(conn grpc.ClientConnInterface) error { return send(conn, spec, files) })
	if bad := badfield.Of(err); bad != nil {
		return usererr.Wrap(file.Locate(&jobspec.Error{Field: bad.GetField(), Problem: bad.GetDescription()}))
	}
	return err
}

// hasWholeModel reports whether files has all that a spec's model is made of, so that none of it is only on a cluster.
func hasWholeModel(files *jobinput.Files, spec *assayv1.JobSpec) bool {
	isAbsent := func(hash blob.Hash) bool { return files.Model[hash] == nil }
	_, hasBase := jobinfo.PretrainedIndex(spec)
	return !slices.ContainsFunc(jobinfo.ModelFiles(spec), isAbsent) && spec.GetModel().GetInit().GetJob() == "" &&
		(!hasBase || files.Pretrained != nil)
}
