// The frame: who the user is, which page is shown, and whether the server answers.
import { Refusal, get, key, link, messageOf, poll, remembered, sleep } from './api.js';
import { h, notice, part, patch } from './dom.js';
import { bench, result } from './pages/bench.js';
import { campaigns } from './pages/campaigns.js';
import { fleet } from './pages/fleet.js';
import { inspect } from './pages/inspect.js';
import { live } from './pages/live.js';
import { models } from './pages/models.js';
import { recipe, recipes } from './pages/recipes.js';
import { conversation } from './panels/conversation.js';

/** @typedef {{ path: string, title?: string, under?: string, show: Page, listed?: (session: Api.Session) => boolean }} Route */

/** @type {Route[]} */
const pages = [
  { path: '', title: 'Live', show: live },
  { path: 'models', title: 'Models', show: models },
  { path: 'fleet', title: 'Fleet', show: fleet, listed: session => session.fleet },
  { path: 'bench', title: 'Bench', show: bench },
  { path: 'result', under: 'bench', show: result },
  { path: 'recipes', title: 'Recipes', show: recipes },
  { path: 'recipe', under: 'recipes', show: recipe },
  { path: 'inspect', title: 'Inspect', show: inspect },
  { path: 'campaigns', title: 'Campaigns', show: campaigns },
];

const [main, nav, account, offline] = ['main', 'nav', '#account', '#offline'].map(part);
const theme = remembered('localStorage', 'drayman.theme');
/** @type {Api.Session | undefined} */
let session;
let leaving = new AbortController();

function leave() {
  leaving.abort();
  leaving = new AbortController();
  return leaving.signal;
}

// start finds out what the key allows, for as long as that takes.
async function start() {
  const signal = leave();
  session = undefined;
  while (!signal.aborted) {
    try {
      session = await get('dashboard/session', signal);
      offline.textContent = '';
      return route();
    } catch (error) {
      if (error instanceof Refusal) return signIn(error);
      if (!signal.aborted) showOffline(error);
    }
    await sleep(1000);
  }
}

function route() {
  if (!session) return;
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)(.*)/) ?? [];
  const page = (session.admin && pages.find(p => p.path === path)) || pages[0];
  const tab = pages.find(p => p.path === page.under) ?? page;
  document.title = `${tab.title} · drayman`;
  showFrame(tab);
  main.replaceChildren();
  const signal = leave();
  page.show(main, { session, signal, query: new URLSearchParams(query) });
  watch(session, tab, signal);
}

// watch keeps the session up to date. It is also how a page that asks for nothing notices that the server has gone.
/** @param {Api.Session} current @param {Route} tab @param {AbortSignal} signal */
function watch(current, tab, signal) {
  poll(signal, 2000, async until => {
    const fresh = await get('dashboard/session', until);
    if (JSON.stringify(fresh) === JSON.stringify(current)) return;
    if (fresh.admin !== current.admin || fresh.key !== current.key) return void start();
    Object.assign(current, fresh);
    showFrame(tab);
    link.dispatchEvent(new Event('session'));
  });
}

/** @param {Route} [current] */
function showFrame(current) {
  const tabs = pages.filter(p => session?.admin && p.title && (p.listed?.(session) ?? true));
  patch(nav, tabs.map(p => h('a', { href: `#/${p.path}`, 'aria-current': p === current && 'page' }, p.title)));
  patch(account,
    session && h('span', { class: 'dim small' }, [session.key && `key ${session.key}`, session.version].filter(Boolean).join(' · ')),
    session?.has_keys && h('button', { type: 'button', 'data-key': 'key', onclick: signOut }, session.key ? 'Sign out' : 'Enter a key'),
    h('button', { type: 'button', 'data-key': 'theme', 'aria-label': 'Switch between light and dark', onclick: switchTheme }, '◐'));
}

function signOut() {
  key.set('');
  signIn();
}

/** @param {Refusal} [refusal] */
function signIn(refusal) {
  leave();
  conversation.forget();
  session = undefined;
  offline.textContent = '';
  showFrame();
  const input = h('input', { type: 'password', autocomplete: 'current-password', required: true });
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    key.set(input.value.trim());
    start();
  }
  main.replaceChildren(h('form', { class: 'card sign-in', onsubmit },
    h('h1', {}, 'Enter a key'),
    h('p', { class: 'dim' }, 'An admin key shows everything. Any other gives the playground and its own jobs. The key stays in this tab.'),
    refusal && (key.get() || refusal.status !== 401) && h('div', { role: 'alert' }, notice('bad', refusal.message)),
    h('input', { hidden: true, autocomplete: 'username', value: 'drayman' }), // for password managers
    h('label', {}, 'API key', input),
    h('button', { class: 'primary' }, 'Open the dashboard')));
  input.focus();
}

/** @param {unknown} error */
function showOffline(error) {
  offline.textContent ||= `${messageOf(error)}. What is shown may be out of date. Trying again…`;
}

function switchTheme() {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const next = (theme.get() || system) === 'dark' ? 'light' : 'dark';
  theme.set(next === system ? '' : next);
  document.documentElement.dataset.theme = theme.get();
}

document.documentElement.dataset.theme = theme.get();
part('#skip').onclick = event => {
  event.preventDefault(); // the address names the page
  main.focus();
};
link.up = () => offline.replaceChildren();
link.down = showOffline;
link.refused = start;
addEventListener('hashchange', route);
start();
