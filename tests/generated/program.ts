// What a user of the generated types would write. It is only compiled.
import createClient from "openapi-fetch";
import type { components, paths } from "./api.js";

type Schemas = components["schemas"];

const client = createClient<paths>({ baseUrl: "http://127.0.0.1:8470" });
const attachment = "/v1/instances/{instance_id}/attachments/{volume_id}";

export async function attach(instance_id: string, volume_id: string): Promise<string> {
  const params = { path: { instance_id, volume_id } };
  await client.PUT(attachment, { params });
  const { data, error } = await client.PUT(attachment, { params, body: { device: "/dev/sdf" } });
  return data ? data.state : error.code;
}

export async function follow(cursor: number): Promise<Schemas["Event"][]> {
  const { data } = await client.GET("/v1/events", {
    params: { query: { kind: ["attached", "drift"], cursor, wait: 50 } },
  });
  return data?.items.filter((each) => each.state === "attached") ?? [];
}

// Each body needs only its required fields.
export const plain: Schemas["AttachRequest"] = {};
export const claim: Schemas["ClaimRequest"] = { tags: { role: "db" } };
export const report: Schemas["ReportRequest"] = { mounted: [] };
export const format: Schemas["FormatRequest"] = {};
export const pause: Schemas["PauseRequest"] = {};

// A reply may have a kind that a later release adds.
export const kind: Schemas["Event"]["kind"] = "from_a_later_release";

// @ts-expect-error A claim needs its tags.
export const untagged: Schemas["ClaimRequest"] = {};
// @ts-expect-error The switch is a boolean.
export const mistyped: Schemas["AttachRequest"] = { takeover: "yes" };
