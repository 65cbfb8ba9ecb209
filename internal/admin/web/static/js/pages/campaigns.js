// A campaign's matrix of models by hardware.
import { empty } from '../dom.js';
import { box, page, report } from './page.js';

/** @type {Page} */
export const campaigns = (main, context) => page(main, context, {
  title: 'Campaigns', about: 'Which models run on which hardware.', route: 'campaigns', by: 'name',
  lay: data => box(data.report ? report(data.report) : empty('No campaign has run yet. Describe one in a file, and start it:', 'drayman campaign run campaign.yaml')),
});
