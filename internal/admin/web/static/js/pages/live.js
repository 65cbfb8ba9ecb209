// The first page: the timeline, and the panels around it.
import { get, link, poll } from '../api.js';
import { h, notice, patch } from '../dom.js';
import { jobsPanel } from '../panels/jobs.js';
import { logsPanel } from '../panels/logs.js';
import { memoryPanel } from '../panels/memory.js';
import { playgroundPanel } from '../panels/playground.js';
import { promisesPanel } from '../panels/promises.js';
import { queuePanel, shownWaiting } from '../panels/queue.js';
import { storyPanel } from '../panels/story.js';
import { History } from '../timeline/history.js';
import { Timeline } from '../timeline/timeline.js';

/** @param {...(Element | { element: Element })} parts */
const column = (...parts) => h('div', { class: 'column' }, parts.map(part => part instanceof Element ? part : part.element));

/** @type {Page} */
export function live(main, { session, signal }) {
  const jobs = jobsPanel(signal), playground = playgroundPanel(session, signal);
  main.append(h('h1', { class: 'unseen' }, 'Live'));
  if (!session.admin) {
    const who = session.key ? `The key “${session.key}” is for inference` : 'Without a key, this network may use inference';
    return main.append(
      notice('unknown', `${who}, so this page has the playground and its own jobs. The timeline, the queue, the logs and the other pages `,
        'show everyone’s work, and need a key with ', h('code', {}, 'scope: admin'), '.'),
      h('div', { class: 'live' }, column(jobs), column(playground)));
  }

  const history = new History(session), timeline = new Timeline(history, session.classes, signal);
  const story = storyPanel(), queue = queuePanel(), memory = memoryPanel(), promises = promisesPanel(), logs = logsPanel(signal);
  const trouble = h('div', { class: 'column', role: 'status', hidden: true });
  main.append(trouble, h('div', { class: 'live' },
    column(timeline, h('div', { class: 'pair' }, story.element, queue.element), jobs, logs),
    column(memory, playground, promises)));

  link.addEventListener('session', () => timeline.showLegend(session.classes), { signal });
  poll(signal, 500, async until => {
    const [status, news] = await Promise.all([
      get('status', until, { waiting: `${shownWaiting}` }), get('timeline', until, { after: history.cursor }),
    ]);
    history.take(news);
    timeline.update(status.models);
    [story, promises].forEach(panel => panel.update(history));
    [queue, memory, jobs, logs].forEach(panel => panel.update(status));
    const { config_error: refused, state_error: damage } = status.server;
    trouble.hidden = !refused && !damage;
    patch(trouble, refused && notice('bad', 'The last edit of the configuration was not taken up:\n', h('code', {}, refused)), damage && notice('bad', damage));
  });
}
