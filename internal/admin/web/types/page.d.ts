// What the page's own modules pass to each other.

/** A child of an element. One that is false, absent or empty is left out. */
type Child = Node | string | number | false | null | undefined | Child[];

/** Attributes, a style, and handlers such as onclick. */
type Properties = {
  [name: string]: string | number | boolean | null | undefined | Partial<CSSStyleDeclaration> | ((event: never) => unknown);
} & { [Name in keyof HTMLElementEventMap as `on${Name}`]?: (event: HTMLElementEventMap[Name]) => unknown };

type Tags = HTMLElementTagNameMap & Pick<SVGElementTagNameMap, 'svg' | 'path' | 'text'>;

/** A page lasts until its signal. */
interface Context { session: Api.Session; signal: AbortSignal; query: URLSearchParams }
type Page = (main: HTMLElement, context: Context) => void;

/** One question in the playground, and its reply so far. Times are milliseconds. */
interface Turn {
  question: string; model: string; class: string; thought: string; answer: string; finish?: string; error?: string; stopped?: boolean;
  promised?: number; bound?: number; guess?: boolean; first?: number; took?: number; tokens?: number;
}

/** The timeline's records once they are joined up, and their places. */
declare namespace Past {
  /** `by` is the request that it gave way to, or false if none was kept. */
  interface Freeze extends Api.Freeze { by?: Request | false }
  interface Worker extends Api.Worker { freezes?: Freeze[] }
  interface Turn extends Api.Turn { freezes: Freeze[]; by?: Request | false }
  interface Request extends Api.Request { turns: Turn[] }
  interface Records { workers: Worker[]; requests: Request[]; crowds: Api.Crowd[] }
  interface Cut { at: number; request: Request; by: Request | false; freeze?: Freeze; back?: number; lost?: number }
  interface Crowd { from: number; to: number; class: string; count: number; failed: number }

  /** `from` is where it begins in its row. */
  type Entry = { id: string; from: number } & (
    { kind: 'worker'; record: Worker } | { kind: 'request'; record: Request } | { kind: 'crowd'; record: Crowd });
  interface Group { kind: Entry['kind']; rows: Entry[][] }
  /** `next` is where the following item of the row begins, and `peak` the largest crowd in view. */
  type Item = Entry & { y: number; height: number; next: number; peak: number };
}

/** The stretch of time that is shown, and its width in CSS pixels. */
interface View { from: number; to: number; now: number; width: number }
interface Box { x: number; y: number; w: number; h: number }
