package gate

import (
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	oldreflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1alpha"

	"github.com/assay/assay/coordinator/internal/replicapb"
	assayv1 "github.com/assay/assay/proto/assay/v1"
)

// An audience is the kinds of caller that may make a call. Within that, each service keeps a
// caller to what is its own.
type audience uint8

const (
	strangers    audience = 1 << iota // with neither a token nor a key
	newKeys                           // with a key that has not registered
	peers                             // with one that has
	outcasts                          // with one that is banned
	owners                            // with a token
	admins                            // with an admin's
	coordinators                      // for themselves, and not for a caller whom they forward

	accounts = owners | admins
	keys     = newKeys | peers
	anyone   = strangers | keys | outcasts | accounts | coordinators
)

// What a call takes from its caller's rate.
const (
	moveCost  = 1  // of one blob; a dataset has thousands
	readCost  = 20 // the unit of Limits.CallsPerSecond
	writeCost = 100
)

type rule struct {
	audience audience
	cost     int
}

// rules has every call. One that is not here is refused.
var rules = map[string]rule{
	healthpb.Health_Check_FullMethodName:                                 {anyone, readCost},
	healthpb.Health_List_FullMethodName:                                  {anyone, readCost},
	healthpb.Health_Watch_FullMethodName:                                 {anyone, readCost},
	reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName:    {anyone, readCost},
	oldreflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName: {anyone, readCost},

	replicapb.ReplicaService_HoldBlobs_FullMethodName: {coordinators, moveCost},
	replicapb.ReplicaService_CheckBook_FullMethodName: {coordinators, moveCost},
	replicapb.ReplicaService_Describe_FullMethodName:  {coordinators, moveCost},
	replicapb.ReplicaService_ReadBlob_FullMethodName:  {coordinators, moveCost},

	assayv1.ClusterService_FindLeader_FullMethodName:      {anyone, readCost},
	assayv1.ClusterService_GetCluster_FullMethodName:      {accounts, readCost},
	assayv1.ClusterService_GetEvidence_FullMethodName:     {accounts, readCost},
	assayv1.ClusterService_GetPeerEarnings_FullMethodName: {admins, readCost},
	assayv1.ClusterService_PardonPeer_FullMethodName:      {admins, writeCost},
	assayv1.ClusterService_BanPeer_FullMethodName:         {admins, writeCost},
	assayv1.ClusterService_UnbanPeer_FullMethodName:       {admins, writeCost},
	assayv1.ClusterService_DrainPeer_FullMethodName:       {admins, writeCost},

	assayv1.OperatorService_AddCoordinator_FullMethodName:    {admins, writeCost},
	assayv1.OperatorService_RemoveCoordinator_FullMethodName: {admins, writeCost},
	assayv1.OperatorService_HandOver_FullMethodName:          {admins, writeCost},
	assayv1.OperatorService_TakeBucket_FullMethodName:        {admins, writeCost},
	assayv1.OperatorService_BackUp_FullMethodName:            {admins, writeCost},

	assayv1.AccountService_CreateAccount_FullMethodName:    {strangers | accounts, writeCost}, // all but admins need an invitation
	assayv1.AccountService_GetAccount_FullMethodName:       {accounts, readCost},
	assayv1.AccountService_ListAccounts_FullMethodName:     {admins, readCost},
	assayv1.AccountService_CreateToken_FullMethodName:      {accounts, writeCost},
	assayv1.AccountService_ListTokens_FullMethodName:       {accounts, readCost},
	assayv1.AccountService_RevokeToken_FullMethodName:      {accounts, writeCost},
	assayv1.AccountService_RecognizeToken_FullMethodName:   {anyone, readCost},
	assayv1.AccountService_CreateInvitation_FullMethodName: {admins, writeCost},
	assayv1.AccountService_ListInvitations_FullMethodName:  {admins, readCost},
	assayv1.AccountService_RevokeInvitation_FullMethodName: {admins, writeCost},

	assayv1.TermsService_GetTerms_FullMethodName: {accounts, readCost},
	assayv1.TermsService_SetTerms_FullMethodName: {admins, writeCost},

	assayv1.RegistrationService_GetChallenge_FullMethodName: {keys, readCost},
	assayv1.RegistrationService_Register_FullMethodName:     {keys, writeCost},
	assayv1.WorkService_Work_FullMethodName:                 {peers, writeCost},

	assayv1.BlobService_FindMissingBlobs_FullMethodName: {accounts, writeCost}, // it reads thousands
	assayv1.BlobService_PutBlob_FullMethodName:          {accounts, moveCost},
	assayv1.BlobService_GetBlob_FullMethodName:          {accounts | peers, moveCost},

	assayv1.DatasetService_AddDataset_FullMethodName:    {accounts, writeCost},
	assayv1.DatasetService_ListDatasets_FullMethodName:  {accounts, readCost},
	assayv1.DatasetService_RemoveDataset_FullMethodName: {accounts, writeCost},
	assayv1.ModelService_AddModel_FullMethodName:        {accounts, writeCost},
	assayv1.ModelService_ListModels_FullMethodName:      {accounts, readCost},
	assayv1.ModelService_RemoveModel_FullMethodName:     {accounts, writeCost},

	assayv1.JobService_SubmitJob_FullMethodName:     {accounts, writeCost},
	assayv1.JobService_QuoteJob_FullMethodName:      {accounts, writeCost},
	assayv1.JobService_TopUpJob_FullMethodName:      {accounts, writeCost},
	assayv1.JobService_GetJob_FullMethodName:        {accounts, readCost},
	assayv1.JobService_ListJobs_FullMethodName:      {accounts, readCost},
	assayv1.JobService_WatchJob_FullMethodName:      {accounts, readCost},
	assayv1.JobService_GetJobHistory_FullMethodName: {accounts, writeCost}, // these two read thousands of records
	assayv1.JobService_ListRounds_FullMethodName:    {accounts, writeCost},
	assayv1.JobService_CancelJob_FullMethodName:     {accounts, writeCost},
	assayv1.JobService_RemoveJob_FullMethodName:     {accounts, writeCost},
	assayv1.JobService_DownloadModel_FullMethodName: {accounts, writeCost},

	assayv1.LedgerService_CheckLedger_FullMethodName:  {admins, writeCost},
	assayv1.LedgerService_ListBalances_FullMethodName: {accounts, readCost},
	assayv1.LedgerService_ListPayouts_FullMethodName:  {admins, readCost},
	assayv1.LedgerService_BookPayout_FullMethodName:   {admins, writeCost},
	assayv1.LedgerService_PausePayouts_FullMethodName: {admins, writeCost},

	assayv1.LedgerService_AssignDeposits_FullMethodName:     {admins, writeCost},
	assayv1.LedgerService_RefuseWithdrawal_FullMethodName:   {admins, writeCost},
	assayv1.LedgerService_ReplacePayout_FullMethodName:      {admins, writeCost},
	assayv1.LedgerService_ReverseTransaction_FullMethodName: {admins, writeCost},
	assayv1.LedgerService_CoverShortfall_FullMethodName:     {admins, writeCost},

	assayv1.WalletService_GetWallet_FullMethodName:        {accounts, readCost},
	assayv1.WalletService_Withdraw_FullMethodName:         {accounts, writeCost},
	assayv1.WalletService_CancelWithdrawal_FullMethodName: {accounts, writeCost},
	assayv1.WalletService_ListEntries_FullMethodName:      {accounts, readCost},

	// A ban takes no money that has vested.
	assayv1.EarningsService_GetEarnings_FullMethodName:      {peers | outcasts, readCost},
	assayv1.EarningsService_ListEarnings_FullMethodName:     {peers | outcasts, readCost},
	assayv1.EarningsService_GetStakeAddress_FullMethodName:  {peers, writeCost},
	assayv1.EarningsService_Unstake_FullMethodName:          {peers | outcasts, writeCost},
	assayv1.EarningsService_SetPayoutAddress_FullMethodName: {peers | outcasts, writeCost},
}
