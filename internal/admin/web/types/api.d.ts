// The server's JSON, as far as the page reads it. types_test.go holds these to the Go types.
declare namespace Api {
  interface Reason { code: string; message: string }

  interface Session {
    version: string; admin: boolean; key?: string; has_keys: boolean; fleet: boolean; classes: Class[]; model_classes: Record<string, string>;
    disk_refusal?: string;
  }
  interface Class { name: string; priority: number; allowed: boolean }

  interface Status {
    server: Server; pools: Pool[]; models: Model[]; requests: Queued[]; jobs: Record<string, number>; fleet?: Fleet;
  }
  interface Server { config_error?: string; state_error?: string }
  interface Pool { name: string; budget_bytes: number; reserved_bytes: number }
  interface Model {
    name: string; state: string; hot: boolean; pinned: boolean; memory_bytes?: Record<string, number>;
    running: number; waiting: number; workers: Replica[]; reason?: Reason;
  }
  interface Replica { state: string; memory_bytes: Record<string, number> | null }
  interface Queued {
    id: number; model: string; class: string; key?: string; job?: string; state: string;
    age_ms: number; starts_ms: number; eta_ms: number; eta_bound_ms: number; eta_guess?: boolean; eta_doubt?: string; reason?: Reason;
  }

  interface Fleet { node: string; store: Store; nodes: Node[] }
  interface Store { state: string; error?: string; age_ms: number }
  interface Node {
    name: string; state: string; drain: boolean; seen_ms: number; warning?: string;
    address: string; hardware: string; version: string; models: NodeModel[] | null; load: Load;
  }
  interface NodeModel { name: string; state: string; slots: number; running: number; waiting: number }
  interface Load { running: number; waiting: number; reserved_bytes: number; budget_bytes: number }

  interface News { now: number; cursor: string; whole: boolean; ended: Records; open: Records }
  interface Records { workers: Worker[]; requests: Request[]; crowds: Crowd[] }
  interface Span { from: number; to?: number }
  interface Freeze extends Span { sleep?: boolean; waking?: number }
  interface Worker extends Span { id: number; model: string; ready?: number; freezes?: Freeze[]; reason?: Reason }
  interface Turn extends Span { worker: number; interrupted?: boolean; lost?: boolean }
  interface Request extends Span {
    id: number; model: string; class: string; key?: string; job?: string; purpose?: string; eta_ms: number; eta_bound_ms?: number; eta_guess?: boolean;
    turns?: Turn[]; outcome?: string; prompt_tokens?: number; output_tokens?: number;
  }
  interface Crowd { model: string; class: string; from: number; count: number; failed?: number }

  interface Jobs { jobs: Job[]; has_more: boolean }
  interface Job {
    job_id: string; status: string; model: string; class: string; eta_ms?: number; eta_bound_ms?: number; eta_guess?: boolean; reason?: Reason; error?: Reason;
    eta_doubt?: string; route: string; key?: string; batch_id?: string; node?: string; failed_attempts: number;
    created_at: string; ended_at?: string; kept_until?: string;
  }

  interface StoredList { models: Stored[] }
  interface Stored {
    name: string; aliases?: string[]; source?: string; configured: boolean; on_disk: boolean; size_bytes: number;
    kind?: string; fit?: string; problem?: string; state?: string; last_used?: string;
  }
  interface PullEvent { progress?: Progress; model?: Stored; error?: Reason }
  interface Progress { id?: number; name: string; done_bytes?: number; total_bytes?: number; ended?: boolean }
  interface Removed { name: string; freed_bytes: number; note?: string }

  interface LogLine { model: string; time: string; text: string }

  interface Choice { choices: string[] | null; chosen: string; report?: Element }
  interface Element { tag: string; attributes?: Record<string, string>; children?: (Element | string)[] }
  interface Bench extends Choice { runs: Run[]; stored: number }
  interface Run { id: string; number: number; outcome: string; why: string; stored: string; card: string; config: string; fingerprint?: string }

  interface Recipes { recipes: Recipe[] }
  interface Recipe {
    id: string; origin: string; engine: string; engine_version?: string; model: string; hardware?: string; num_gpus?: number;
    isl?: number; osl?: number; concurrency?: number; context?: number; slots?: number; label?: string; saved?: string;
    fingerprint?: string; notes?: string; command?: string; config?: string; evidence?: unknown; warnings?: string[];
  }

  interface Inspection extends Choice { findings: Finding[] | null; receipt?: Receipt; error?: string }
  interface Finding { level: string; code: string; text: string }
  type Fact<T> = T | { unknown: string } | { unlimited: true };
  interface Receipt { captured_at: string; subject: Subject; identity: Identity; containment: Containment; launch: Launch; artifacts: Artifact[] | null }
  interface Subject { pid?: number; fingerprint?: string }
  interface Identity { state: string; engine?: string; engine_version?: Fact<string>; revision?: Fact<string>; started_at?: Fact<string> }
  interface Containment { resident_bytes?: Fact<number>; effective_limit_bytes?: Fact<number> }
  interface Launch { flags?: Fact<Setting[]> }
  interface Setting { name: string; value?: string }
  interface Artifact { name: string; role: string; bytes: number; sha256?: string; unknown?: string }

  // These are OpenAI's.
  type Models = { data: { id: string; alias_of?: string; kind?: string }[] };
  type Message = { role: string; content: string };
  type Part = { text?: unknown } | null;
  type Answer = {
    text?: unknown; content?: Part[]; output?: ({ type?: string; content?: Part[] } | null)[];
    choices?: ({ text?: unknown; message?: { content?: unknown } } | null)[];
  };
  type Chunk = {
    error?: Reason; usage?: { completion_tokens: number } | null;
    choices?: { finish_reason?: string | null; delta?: { content?: string | null; reasoning_content?: string | null } }[];
  };

  // Replies is what each route below /drayman/v1/ answers to GET.
  type Replies = {
    status: Status; timeline: News; jobs: Jobs; models: StoredList; 'dashboard/session': Session;
  } & { [Name in keyof Pages as `dashboard/pages/${Name}`]: Pages[Name] };
  type Pages = { bench: Bench; result: Choice; recipes: Recipes; recipe: Recipe; inspect: Inspection; campaigns: Choice };
}
